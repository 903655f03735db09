"""Parses the body of a function: scopes, labels and statements."""

from collections import defaultdict

from rrlab.languages.ptx.constants import natural
from rrlab.languages.ptx.declarations import LINKAGES, SPACES, declare_parameters, declare_variables
from rrlab.languages.ptx.directives import function_directives, read_file, read_location, skip_pragma
from rrlab.languages.ptx.operands import operand_list, predicate
from rrlab.languages.ptx.scopes import Scope
from rrlab.languages.ptx.syntax import Function, Location, Mark, Module, Operand, Statement, Targets
from rrlab.languages.ptx.tokens import END, Tokens, is_name

_LIST_DIRECTIVES = (".callprototype", ".branchtargets", ".calltargets")


class BodyReader:
    def __init__(self, tokens: Tokens, module: Module) -> None:
        self._tokens = tokens
        self._module = module
        self._labels = _labels_by_scope(tokens.items)
        self._location: Location | None = None

    def read(self, function: Function, parameters: Scope) -> None:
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

    def _open_scope(self, parent: Scope) -> Scope:
        """Labels are declared at once, since a branch may come before its target."""
        tokens = self._tokens
        scope = Scope(tokens, parent)
        for name in self._labels.get(tokens.at, ()):
            scope.names[name] = Mark(name, -1)
        tokens.at += 1
        return scope

    def _statement(self, scope: Scope) -> Statement:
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

    def _label(self, function: Function, scope: Scope) -> None:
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

    def _prototype(self, name: str, line: int, scope: Scope) -> Function:
        tokens = self._tokens
        prototype = Function(name, line)
        parameters = Scope(tokens, scope)
        prototype.returns = declare_parameters(tokens, parameters)
        tokens.expect("_")
        prototype.parameters = declare_parameters(tokens, parameters)
        prototype.directives = function_directives(tokens)
        tokens.expect(";")
        return prototype

    def _targets(self, scope: Scope, kind: type[Mark] | type[Function]) -> Targets:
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
                    raise tokens.error(f"{name} is not a {kind.__name__.lower()}. Remove it from this list.")
                tokens.count_symbols()
                targets.append(target)
        tokens.expect(";")
        return Targets(tuple(targets))

    def _directive(self, function: Function, scope: Scope) -> None:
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
