"""Parse a module: its directives, its functions and their bodies."""

import re
from collections import defaultdict

from rrlab.languages.ptx import limits
from rrlab.languages.ptx.constants import natural
from rrlab.languages.ptx.declarations import LINKAGES, SPACES, declare_parameters, declare_variables
from rrlab.languages.ptx.directives import (
    function_directives,
    read_file,
    read_location,
    skip_attribute,
    skip_pragma,
    skip_section,
)
from rrlab.languages.ptx.legacy import modernise
from rrlab.languages.ptx.operands import operand_list, predicate
from rrlab.languages.ptx.scopes import LexicalScope
from rrlab.languages.ptx.syntax import Function, Location, Mark, Module, Operand, Statement, Targets
from rrlab.languages.ptx.tokens import END, Tokens, is_name

_LIST_DIRECTIVES = (".callprototype", ".branchtargets", ".calltargets")


class BodyReader:
    def __init__(self, tokens: Tokens, module: Module) -> None:
        self._tokens = tokens
        self._module = module
        self._labels = _labels_by_scope(tokens.items)
        self._location: Location | None = None

    def read(self, function: Function, parameters: LexicalScope) -> None:
        """From the body's `{` to its `}`."""
        tokens = self._tokens
        items = tokens.items
        self._location = None
        scope = self._open_scope(parameters)
        while scope is not parameters:
            token = items[tokens.at]
            if token == "{":
                scope = self._open_scope(scope)
            elif token == "}":
                tokens.at += 1
                scope = scope.parent or parameters
            elif token == END:
                raise tokens.unexpected(f"the '}}' that closes {function.name}")
            elif token[0] == ".":
                self._directive(function, scope)
            elif items[tokens.at + 1] == ":":
                self._label(function, scope)
            else:
                function.statements.append(self._statement(scope))

    def _open_scope(self, parent: LexicalScope) -> LexicalScope:
        """Labels are declared at once, since a branch may come before its target."""
        tokens = self._tokens
        scope = LexicalScope(tokens, parent)
        for name in self._labels.get(tokens.at, ()):
            scope.names[name] = Mark(name, -1)
        tokens.at += 1
        return scope

    def _statement(self, scope: LexicalScope) -> Statement:
        tokens = self._tokens
        items = tokens.items
        line = tokens.lines[tokens.at]
        guard = predicate(tokens, scope) if tokens.accept("@") else None
        opcode = items[tokens.at]
        if not "a" <= opcode[:1] <= "z" and not opcode.startswith("_"):
            raise tokens.unexpected("an instruction")
        tokens.at += 1
        opcode += self._detached_modifiers()
        operands: tuple[Operand, ...] = ()
        if items[tokens.at] != ";":
            operands = operand_list(tokens, scope, is_call=opcode.startswith("call"))
            while tokens.accept(".unified"):  # the one modifier that stands after an operand
                opcode += ".unified"
                if tokens.accept(","):
                    operands += operand_list(tokens, scope)
                    break
        tokens.expect(";")
        return Statement(opcode, operands, line, guard, self._location)

    def _detached_modifiers(self) -> str:
        """PTX allows space between an opcode and its modifiers."""
        tokens = self._tokens
        start = tokens.at
        while (token := tokens.items[tokens.at])[:1] == "." and token[1:2].isalpha():
            tokens.at += 1
        return "".join(tokens.items[start : tokens.at])

    def _label(self, function: Function, scope: LexicalScope) -> None:
        tokens = self._tokens
        line = tokens.line
        name = tokens.name()
        tokens.expect(":")
        if tokens.accept(".callprototype"):
            scope.declare(name, self._prototype(name, line, scope))
        elif tokens.accept(".branchtargets"):
            scope.declare(name, self._targets(scope, Mark))
        elif tokens.accept(".calltargets"):
            scope.declare(name, self._targets(scope, Function))
        elif isinstance(label := scope.names.get(name), Mark) and label.index < 0:
            label.index = len(function.statements)
        else:
            raise tokens.error(f"the label {name} stands twice in one scope. Rename one.")

    def _prototype(self, name: str, line: int, scope: LexicalScope) -> Function:
        tokens = self._tokens
        prototype = Function(name, line)
        parameters = LexicalScope(tokens, scope)
        prototype.returns = declare_parameters(tokens, parameters)
        tokens.expect("_")
        prototype.parameters = declare_parameters(tokens, parameters)
        prototype.directives = function_directives(tokens)
        tokens.expect(";")
        return prototype

    def _targets(self, scope: LexicalScope, kind: type[Mark] | type[Function]) -> Targets:
        tokens = self._tokens
        targets: list[Mark | Function] = []
        while not targets or tokens.accept(","):
            prefix = tokens.name()
            names = iter([prefix])
            if tokens.accept("<"):
                names = (f"{prefix}{index}" for index in range(max(natural(tokens), 1)))
                tokens.expect(">")
            for name in names:
                target = scope.resolve(name)
                if not isinstance(target, Mark | Function) or not isinstance(target, kind):
                    noun = "label" if kind is Mark else "function"
                    raise tokens.error(f"{name} is not a {noun}. Remove it from this list.")
                tokens.count_symbols()
                targets.append(target)
        tokens.expect(";")
        return Targets(tuple(targets))

    def _directive(self, function: Function, scope: LexicalScope) -> None:
        tokens = self._tokens
        word = tokens.peek()
        if word in SPACES or word in LINKAGES:
            extern = word in LINKAGES and tokens.take() == ".extern"
            declare_variables(tokens, scope, function.variables, extern=extern)
        elif word == ".loc":
            self._location = read_location(tokens)
        elif word == ".pragma":
            skip_pragma(tokens)
        elif word == ".file":
            read_file(tokens, self._module)
        else:
            raise tokens.unexpected("an instruction or a declaration")


def _labels_by_scope(items: list[str]) -> dict[int, list[str]]:
    """The labels of statements that stand directly inside each `{`, by the position of that brace."""
    labels = defaultdict(list)
    braces: list[int] = []
    for at in [at for at, token in enumerate(items) if token in {"{", "}", ":"}]:
        if items[at] == "{":
            braces.append(at)
        elif items[at] == "}":
            del braces[-1:]
        elif braces and items[at + 1] not in _LIST_DIRECTIVES:
            name = items[at - 1]
            if is_name(name) and name != "WARP_SZ":  # else this colon belongs to a `?`
                labels[braces[-1]].append(name)
    return labels


def parse(text: str, name: str) -> Module:
    """Parse PTX text, or raise a PtxError that gives `name` and the line."""
    limits.check_source(name, len(text), limits.MODULE_BYTES, "characters")
    return _ModuleReader(text, name).read()


class _ModuleReader:
    def __init__(self, text: str, name: str) -> None:
        self._module = Module(name, text)
        self._tokens = Tokens(text, name)
        self._scope = LexicalScope(self._tokens)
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
        scope = LexicalScope(tokens, self._scope)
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
            modernise(self._module, function)
        elif not tokens.accept(";") and not tokens.peek().startswith("."):  # ptxas does not insist on the `;`
            raise tokens.unexpected(f"the body of {name} or ';'")
