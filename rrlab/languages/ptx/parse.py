"""Parses a PTX module. The parser knows the grammar and no instruction; the interpreter judges those."""

import re

from rrlab.languages.ptx import limits
from rrlab.languages.ptx.bodies import BodyReader
from rrlab.languages.ptx.constants import natural
from rrlab.languages.ptx.declarations import LINKAGES, SPACES, declare_parameters, declare_variables
from rrlab.languages.ptx.directives import function_directives, read_file, skip_attribute, skip_pragma, skip_section
from rrlab.languages.ptx.scopes import Scope
from rrlab.languages.ptx.syntax import Function, Module
from rrlab.languages.ptx.tokens import END, Tokens


def parse(text: str, name: str) -> Module:
    """Parse PTX text, or raise a PtxError that gives `name` and the line."""
    limits.check_source(name, len(text), limits.MODULE_BYTES, "characters")
    return _ModuleReader(text, name).read()


class _ModuleReader:
    def __init__(self, text: str, name: str) -> None:
        self._module = Module(name, text)
        self._tokens = Tokens(text, name)
        self._scope = Scope(self._tokens)
        self._bodies = BodyReader(self._tokens, self._module)
        self._aliases: list[tuple[Function, Function]] = []

    def read(self) -> Module:
        while self._tokens.peek() != END:
            self._directive()
        for alias, original in self._aliases:
            alias.defined, alias.parameters, alias.returns = original.defined, original.parameters, original.returns
            alias.variables, alias.statements = original.variables, original.statements
        return self._module

    def _directive(self) -> None:
        tokens, module = self._tokens, self._module
        if tokens.accept(".version"):
            module.version = self._version()
        elif tokens.accept(".target"):
            targets = [tokens.name()]
            while tokens.accept(","):
                targets.append(tokens.name())
            module.target = tuple(targets)
        elif tokens.accept(".address_size"):
            module.address_size = natural(tokens)
            if module.address_size not in (32, 64):
                raise tokens.error(f".address_size {module.address_size} does not exist. Use 32 or 64.")
        elif tokens.accept(".alias"):
            alias = self._declared_function()
            tokens.expect(",")
            self._aliases.append((alias, self._declared_function()))
            tokens.expect(";")
        elif tokens.peek() == ".file":
            read_file(tokens, module)
        elif tokens.peek() == ".section":
            skip_section(tokens)
        elif tokens.peek() == ".pragma":
            skip_pragma(tokens)
        else:
            self._declaration()

    def _version(self) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", self._tokens.peek())
        if not match:
            raise self._tokens.unexpected("a version such as 8.7")
        self._tokens.take()
        return int(match[1]), int(match[2])

    def _declared_function(self) -> Function:
        name = self._tokens.name()
        function = self._scope.resolve(name)
        if not isinstance(function, Function):
            raise self._tokens.error(f"{name} is not a function. An .alias joins two functions.")
        return function

    def _declaration(self) -> None:
        tokens = self._tokens
        extern = tokens.peek() in LINKAGES and tokens.take() == ".extern"
        if tokens.peek() in (".entry", ".func"):
            self._function()
        elif tokens.peek() in SPACES:
            declare_variables(tokens, self._scope, self._module.variables, extern=extern)
        else:
            raise tokens.unexpected("a directive such as '.entry'")

    def _function(self) -> None:
        tokens = self._tokens
        line = tokens.line
        is_entry = tokens.take() == ".entry"
        if tokens.accept(".attribute"):
            skip_attribute(tokens)
        scope = Scope(tokens, self._scope)
        returns = [] if is_entry else declare_parameters(tokens, scope)
        name = tokens.name()
        function = self._module.functions.get(name)
        if function is None:
            function = self._module.functions[name] = Function(name, line, is_entry)
            self._scope.declare(name, function)
        parameters = declare_parameters(tokens, scope)
        directives = function_directives(tokens)

        has_body = tokens.peek() == "{"
        if has_body and function.defined:
            raise tokens.error(f"{name} is already defined at line {function.line}. Rename one.")
        if not function.defined:
            function.line, function.is_entry, function.defined = line, is_entry, has_body
            function.returns, function.parameters = returns, parameters
            function.directives |= directives
        if has_body:
            self._bodies.read(function, scope)
        elif not tokens.accept(";") and not tokens.peek().startswith("."):  # ptxas does not insist on the `;`
            raise tokens.unexpected(f"the body of {name} or ';'")
