"""Which declaration a name refers to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from string import digits
from typing import NamedTuple, TypeAlias

from rrlab.errors import PtxError, suggestion
from rrlab.languages.ptx import limits
from rrlab.languages.ptx.special import SPECIAL_REGISTERS
from rrlab.languages.ptx.syntax import Function, Mark, Special, Targets, Variable, Vector
from rrlab.languages.ptx.tokens import Tokens
from rrlab.machine.registers import Register

Symbol: TypeAlias = Register | Vector | Variable | Function | Mark | Targets | Special


class Bank(NamedTuple):
    """`%r<100>`. A member is made when it is first used, since most never are."""

    size: int
    make: Callable[[str], Symbol]


class LexicalScope:
    """The names declared between one pair of braces, or in the module."""

    __slots__ = ("banks", "depth", "names", "parent", "tokens")

    def __init__(self, tokens: Tokens, parent: LexicalScope | None = None) -> None:
        self.tokens = tokens
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.names: dict[str, Symbol] = {} if parent else dict(SPECIAL_REGISTERS)
        self.banks: dict[str, Bank] = {}
        if self.depth > limits.SCOPE_DEPTH:
            raise tokens.error(f"scopes are nested more than {limits.SCOPE_DEPTH} deep. Check for a missing }}.")

    def declare(self, name: str, symbol: Symbol) -> None:
        if name in self.names or (self.banks and self.bank_member(name)):
            raise self._declared_twice(name)
        self._add(name, symbol)

    def declare_bank(self, prefix: str, bank: Bank) -> None:
        if prefix in self.banks:
            raise self._declared_twice(f"{prefix}<>")
        self.tokens.count_symbols()
        self.banks[prefix] = bank

    def find(self, name: str) -> Symbol | None:
        scope: LexicalScope | None = self
        while scope is not None:
            symbol = scope.names.get(name)
            if symbol is None and scope.banks:
                symbol = scope.bank_member(name)
            if symbol is not None:
                return symbol
            scope = scope.parent
        return None

    def resolve(self, name: str) -> Symbol:
        """Like `find`, for the name just taken, which must exist."""
        symbol = self.find(name)
        if symbol is None:
            raise self.tokens.error(f"{name[:200]} is not declared.{self._advice(name)}")
        return symbol

    def _add(self, name: str, symbol: Symbol) -> None:
        self.tokens.count_symbols(len(symbol.items) if isinstance(symbol, Vector) else 1)
        self.names[name] = symbol

    def bank_member(self, name: str) -> Symbol | None:
        prefix = name.rstrip(digits)
        number = name[len(prefix) :]
        bank = self.banks.get(prefix)
        if bank is None or not 0 < len(number) <= 20 or (index := int(number)) >= bank.size:
            return None
        if number[0] == "0":  # to ptxas, %r007 is %r7
            name = f"{prefix}{index}"
        if name not in self.names:
            self._add(name, bank.make(name))
        return self.names[name]

    def _outwards(self) -> Iterator[LexicalScope]:
        scope: LexicalScope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def _advice(self, name: str) -> str:
        prefix = name.rstrip(digits)
        for scope in self._outwards():
            if prefix != name and (bank := scope.banks.get(prefix)):
                return f" {prefix}<{bank.size}> ends at {prefix}{bank.size - 1}; raise its count."
        visible = (known for scope in self._outwards() for known in scope.names)
        return suggestion(name, visible) or " Declare it before its use."

    def _declared_twice(self, name: str) -> PtxError:
        return self.tokens.error(f"{name} is declared twice in one scope. Rename one, or put it in braces of its own.")
