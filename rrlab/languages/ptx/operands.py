"""Parses the operands of an instruction."""

from rrlab.languages.ptx.constants import constant, integer, starts_constant
from rrlab.languages.ptx.scopes import LexicalScope
from rrlab.languages.ptx.syntax import (
    TYPE_SIZES,
    Address,
    AddressOf,
    Arguments,
    Computed,
    Function,
    Operand,
    TwoResults,
    Variable,
    Vector,
)
from rrlab.languages.ptx.tokens import Tokens, is_name
from rrlab.machine.registers import Not, Register

_COMPONENTS = {letter: index for letters in ("xyzw", "rgba") for index, letter in enumerate(letters)}
_ENDS_OPERAND = frozenset(",;}")


def operand_list(tokens: Tokens, scope: LexicalScope, *, is_call: bool = False) -> tuple[Operand, ...]:
    """Operands separated by commas. Parentheses hold arguments in a call, and an expression anywhere else."""
    items = tokens.items
    operands: list[Operand] = []
    while True:
        token = items[tokens.at]
        operand: Operand = scope.find(token) if token != "{" else None
        if operand is not None and items[tokens.at + 1] in _ENDS_OPERAND:  # nearly every operand is a bare name
            tokens.at += 1
        elif is_call and token == "(":
            operand = _arguments(tokens, scope)
        else:
            operand = _address(tokens, scope) if token == "[" else _value(tokens, scope)
            if tokens.accept("|"):
                operand = TwoResults(operand, _scalar(tokens, scope))
        operands.append(operand)
        if items[tokens.at] != ",":
            return tuple(operands)
        tokens.at += 1


def predicate(tokens: Tokens, scope: LexicalScope) -> Register | Not:
    """`p` or `!p`."""
    negated = tokens.accept("!")
    name = tokens.name()
    register = scope.resolve(name)
    if not isinstance(register, Register) or register.type != "pred":
        raise tokens.error(f"{name} is not a predicate. Use a register declared with .reg .pred.")
    return Not(register) if negated else register


def offset(tokens: Tokens) -> int:
    """The `+4`, `+-4` or `-4` after a name, if there is one."""
    return integer(tokens) if tokens.peek() in ("+", "-") else 0


def _arguments(tokens: Tokens, scope: LexicalScope) -> Arguments:
    tokens.expect("(")
    items = () if tokens.peek() == ")" else operand_list(tokens, scope)
    tokens.expect(")")
    return Arguments(items)


def _address(tokens: Tokens, scope: LexicalScope) -> Address:
    tokens.expect("[")
    base = None
    if starts_constant(tokens.peek()):
        displacement = integer(tokens)
    else:
        symbol = _named(tokens, scope)
        if not isinstance(symbol, Register | Variable):
            raise tokens.error("an address starts with a register, a variable or a number. Correct this one.")
        base, displacement = symbol, offset(tokens)
    rest = []
    while tokens.accept(","):
        rest.append(_value(tokens, scope))
    tokens.expect("]")
    return Address(base, displacement, tuple(rest))


def _value(tokens: Tokens, scope: LexicalScope) -> Operand:
    if not tokens.accept("{"):
        return _scalar(tokens, scope)
    items = [_scalar(tokens, scope)]
    while tokens.accept(","):
        items.append(_scalar(tokens, scope))
    tokens.expect("}")
    return Vector(tuple(items))


def _scalar(tokens: Tokens, scope: LexicalScope) -> Operand:
    token = tokens.peek()
    symbol: Operand = scope.find(token)
    if symbol is not None:
        tokens.at += 1
    elif tokens.accept("_"):
        return None
    elif token == "!" and not starts_constant(tokens.items[tokens.at + 1]):
        return predicate(tokens, scope)
    elif token == "-" and not starts_constant(tokens.items[tokens.at + 1]):
        tokens.take()
        return Computed(_named(tokens, scope), "negate")
    elif starts_constant(token):
        return constant(tokens)
    else:
        symbol = _named(tokens, scope)

    following = tokens.peek()
    if following in ("+", "-"):
        if isinstance(symbol, Variable | Function):
            return AddressOf(symbol, offset(tokens))
        return Computed(symbol, "add", offset(tokens))
    if following == "[" and isinstance(symbol, Variable):
        return _element(tokens, scope, symbol)
    return symbol


def _element(tokens: Tokens, scope: LexicalScope, array: Variable) -> Operand:
    """`name[3]` or `name[%r1+3]`. The index counts elements."""
    tokens.expect("[")
    element: Operand
    if starts_constant(tokens.peek()):
        element = Address(array, integer(tokens) * TYPE_SIZES[array.type])
    else:
        element = Computed(array, "index", Computed(_named(tokens, scope), "add", offset(tokens)))
    tokens.expect("]")
    return element


def _named(tokens: Tokens, scope: LexicalScope) -> Operand:
    """A name, perhaps with a vector component (`v.x`) or a video selector (`%r1.b0`)."""
    name, _, suffix = tokens.peek().partition(".")
    if not is_name(name):
        raise tokens.unexpected("an operand")
    tokens.take()
    symbol = scope.resolve(name)
    if not suffix:
        return symbol
    if isinstance(symbol, Vector) and _COMPONENTS.get(suffix, len(symbol.items)) < len(symbol.items):
        return symbol.items[_COMPONENTS[suffix]]
    if isinstance(symbol, Register) and suffix[0] in "bh" and suffix[1:].isdigit():
        return Computed(symbol, suffix)
    raise tokens.error(f"{name} has no component .{suffix}. Check its declaration.")
