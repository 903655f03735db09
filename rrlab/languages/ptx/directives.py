"""Parses the small directives: debug information, pragmas and performance hints."""

from rrlab.languages.ptx.constants import natural
from rrlab.languages.ptx.syntax import Location, Module
from rrlab.languages.ptx.tokens import Tokens

_FUNCTION_DIRECTIVES = frozenset(
    {
        *(".maxntid", ".reqntid", ".minnctapersm", ".maxnctapersm", ".maxnreg", ".local_maxnreg"),
        *(".reqnctapercluster", ".explicitcluster", ".maxclusterrank", ".blocksareclusters"),
        *(".noreturn", ".abi_preserve", ".abi_preserve_control"),
    }
)


def function_directives(tokens: Tokens) -> dict[str, tuple[int, ...]]:
    """What stands between a function's parameters and its body."""
    directives = {}
    while True:
        if tokens.peek() == ".pragma":
            skip_pragma(tokens)
        elif tokens.peek() in _FUNCTION_DIRECTIVES:
            name = tokens.take()[1:]
            values = [natural(tokens)] if tokens.peek()[:1].isdigit() else []
            while tokens.accept(","):
                values.append(natural(tokens))
            directives[name] = tuple(values)
        else:
            return directives


def skip_pragma(tokens: Tokens) -> None:
    tokens.expect(".pragma")
    tokens.string()
    while tokens.accept(","):
        tokens.string()
    tokens.expect(";")


def skip_attribute(tokens: Tokens) -> None:
    """What follows `.attribute`. It holds nothing that could be mistaken for a scope or a label."""
    tokens.skip_group("(", ")", refusing=("{", "}", ":"))


def skip_section(tokens: Tokens) -> None:
    """`.section .debug_info { ... }`."""
    tokens.expect(".section")
    tokens.take()
    tokens.skip_group("{", "}")


def read_file(tokens: Tokens, module: Module) -> None:
    """`.file 1 "name" [, timestamp, size]`."""
    tokens.expect(".file")
    index = natural(tokens)
    module.files[index] = tokens.string()
    while tokens.accept(","):
        natural(tokens)


def read_location(tokens: Tokens) -> Location:
    """`.loc file line column [, function_name label[+n], inlined_at file line column]`."""
    tokens.expect(".loc")
    location = _position(tokens)
    if tokens.accept(","):
        tokens.expect("function_name")
        tokens.take()
        if tokens.accept("+"):
            natural(tokens)
        tokens.expect(",")
        tokens.expect("inlined_at")
        _position(tokens)
    return location


def _position(tokens: Tokens) -> Location:
    return Location(natural(tokens), natural(tokens), natural(tokens))
