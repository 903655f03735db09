"""Splits PTX text into tokens, and walks over them."""

import re
from collections.abc import Container
from itertools import islice

from rrlab.errors import PtxError
from rrlab.languages.ptx import limits
from rrlab.model.defaults import blank_comments

END = ""  # the token after the last

_STRING = r'"[^"\n]*+"'  # PTX has no escapes
_TOKEN = re.compile(
    rf"""
      [,;{{}}\[\]]
    | (?:[A-Za-z_]|[$%][\w$])[\w$]*+(?:\.\w+|::\w+)*+       # a name or opcode, with its suffixes
    | \.[A-Za-z_]\w*+(?:::\w+)*+                            # a directive
    | (?:\d++\.\d*+|\.\d++)(?:[eE][+-]?\d+)? | \d++[eE][+-]\d+ | \d\w*
    | {_STRING} | ".*
    | << | >> | <= | >= | == | != | && | \|\| | \S
    """,
    re.ASCII | re.VERBOSE,
)
_NAME = re.compile(r"(?:[A-Za-z]|[_$%][\w$])[\w$]*", re.ASCII)


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


class Tokens:
    """A cursor: `items[at]` is the next token, and `lines[at]` its line."""

    __slots__ = ("at", "items", "lines", "source", "symbols")

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.at = 0
        self.items: list[str] = []
        self.lines: list[int] = []
        self.symbols = 0
        limits.check_source(source, text.count("\n"), limits.TOKENS, "lines")
        for number, line in enumerate(blank_comments(text, source, limits.COMMENTS).split("\n"), 1):
            if line:
                found = _TOKEN.findall(line) if len(line) <= limits.TOKEN_LENGTH else self._of_long_line(line, number)
                self.items += found
                self.lines += [number] * len(found)
                limits.check_source(source, len(self.items), limits.TOKENS, "tokens")
        self.lines.append(self.lines[-1] if self.lines else 1)
        self.items.append(END)

    @property
    def line(self) -> int:
        return self.lines[self.at]

    def peek(self) -> str:
        return self.items[self.at]

    def take(self) -> str:
        token = self.items[self.at]
        if token == END:
            raise self.unexpected("more text")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        """Step over the next token if it is this one."""
        if self.items[self.at] != token:
            return False
        self.at += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def name(self) -> str:
        if not is_name(self.peek()):
            raise self.unexpected("a name")
        return self.take()

    def string(self) -> str:
        if not re.fullmatch(_STRING, self.peek()):
            raise self.unexpected("a quoted string")
        return self.take()[1:-1]

    def skip_group(self, opening: str, closing: str, *, refusing: Container[str] = ()) -> None:
        """Step over a bracketed group whose content means nothing to a replay."""
        self.expect(opening)
        depth = 1
        while depth:
            if self.peek() in refusing:
                raise self.unexpected(f"'{closing}'")
            token = self.take()
            depth += (token == opening) - (token == closing)

    def count_symbols(self, count: int = 1) -> None:
        """A few tokens can make many, as `.reg .v8` and `.branchtargets L<9999>` do."""
        self.symbols += count
        limits.check_source(self.source, self.symbols, limits.SYMBOLS, "registers, variables and listed targets")

    def error(self, message: str) -> PtxError:
        """An error about the token just taken."""
        return PtxError(f"{self.source}:{self.lines[max(self.at - 1, 0)]}: {message}")

    def unexpected(self, wanted: str) -> PtxError:
        """An error about the next token."""
        token = self.peek()
        if token == END:
            problem = f"expected {wanted}, but the text ends. Check that the file is complete."
        elif token == "/" and self.items[self.at + 1] == "*":
            problem = "this comment never ends. Close it with */."
        elif token == "#":
            problem = "preprocessor directives are not supported. Run the file through cpp first."
        else:
            problem = f"expected {wanted}, found {token[:60]!r}. Correct the PTX here or just before."
        return PtxError(f"{self.source}:{self.line}: {problem}")

    def _of_long_line(self, line: str, number: int) -> list[str]:
        found = list(map(re.Match.group, islice(_TOKEN.finditer(line), limits.TOKENS + 1)))
        if max(map(len, found), default=0) > limits.TOKEN_LENGTH:
            raise PtxError(f"{self.source}:{number}: a word is longer than the limit of {limits.TOKEN_LENGTH:,}.")
        return found
