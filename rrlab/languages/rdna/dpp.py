"""DPP, by which an instruction takes its first source from other lanes, and runs in fewer."""

from collections.abc import Callable

from rrlab.languages.rdna import exchange
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.exchange import ROW, Pattern
from rrlab.machine.building import Scalar
from rrlab.machine.operations.bits import COMBINE
from rrlab.machine.program import Refusal, require
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import ALL_LANES, LANES
from rrlab.numerics.formats import PRED, U32

_BANK = 4  # lanes
_LISTED = {"quad_perm": (exchange.in_quad, 2), "dpp8": (exchange.in_eight, 3)}  # with the bits of a selector
_NUMBERED: dict[str, Pattern] = {
    "row_shl": exchange.above,
    "row_shr": exchange.below,
    "row_ror": exchange.rotated,
    "row_share": exchange.in_row,
    "row_xmask": exchange.flipped,
}
_MIRRORS = {"row_mirror": ROW - 1, "row_half_mirror": ROW // 2 - 1}


def exchange_first_source(code: WaveBuilder) -> None:
    """Have the first source read through `code.exchanged`, and narrow `code.guard` to the lanes that write."""
    mnemonic, first = code.statement.mnemonic, code.first_source
    positions = [position for position, each in enumerate(code.operands) if each.is_vector and position >= first]
    require(positions and not mnemonic.startswith("v_movrels"), "DPP is not implemented for it")

    pattern, selector = _control(code)
    rows, banks = code.number("row_mask", 0xF), code.number("bank_mask", 0xF)
    code.exchanged[positions[0]] = prepare_exchange(
        code,
        pattern,
        Scalar.of(selector),
        fetches_inactive=bool(code.number("fi")),
        zero_fills=code.flag("bound_ctrl") or code.flag("dpp8"),
        enabled=sum(1 << lane for lane in range(LANES) if rows >> lane // ROW & banks >> lane % ROW // _BANK & 1),
    )


def prepare_exchange(
    code: WaveBuilder,
    pattern: Pattern,
    selector: Scalar,
    *,
    fetches_inactive: bool = False,
    zero_fills: bool = True,
    enabled: int = ALL_LANES,
) -> Callable[[Scalar], Scalar]:
    """Narrow the guard, and return what exchanges a word. A lane without a source gets 0, or else does not write."""
    offers = {} if fetches_inactive else {"c": code.exec}
    code.guard, writes = None, code.exec
    if enabled != ALL_LANES:
        writes = code.apply(COMBINE["and"], PRED, writes, Scalar(Constant(enabled, 1), PRED))
    if not zero_fills:
        writes = code.apply(exchange.finding(pattern), PRED, writes, selector, **offers)
    assert isinstance(writes.item, Register)
    code.guard = writes.item
    return lambda word: code.apply(exchange.fetching(pattern), U32, word, selector, **offers)


def _control(code: WaveBuilder) -> tuple[Pattern, int]:
    for name in code.statement.modifiers:
        if name in _LISTED:
            pattern, bits = _LISTED[name]
            return pattern, sum(each << bits * place for place, each in enumerate(code.numbers(name)))
        if name in _NUMBERED:
            return _NUMBERED[name], code.number(name)
        if name in _MIRRORS and code.flag(name):
            return exchange.flipped, _MIRRORS[name]
    raise Refusal("RDNA has no such DPP control")
