"""Atomic operations in LDS, and in global, flat and buffer memory."""

import functools
from collections.abc import Callable

from rrlab.languages.rdna.addresses import Place, places_of_pair, vector_place
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import lowers, type_named
from rrlab.languages.rdna.instructions.lanes import first_lane
from rrlab.machine.access import Space
from rrlab.machine.building import At, Scalar, operation_of
from rrlab.machine.operations import memory
from rrlab.machine.program import Operation, require
from rrlab.machine.registers import Type
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_nan, quieted
from rrlab.numerics.formats import U32, unsigned
from rrlab.numerics.lanes import Value, where

_VECTOR = "{family=global,flat,buffer}_atomic_"


def _stored_if_marked(old: Value, b: Value) -> Value:
    """Each word that has its top bit set, without that bit."""
    words = b.view(U32)
    return where(words >> 31 != 0, words & 0x7FFFFFFF, old.view(U32)).view(old.format)


def _clamped_difference(old: Value, b: Value) -> Value:
    return where(old < b, 0, old - b)


# What they leave in memory, from the old value and the data in the order of their registers.
_OF_INTEGERS: dict[str, Callable[[Value, Value], Value]] = {
    **memory.UPDATES,
    "swap": memory.UPDATES["exch"],
    "sub": lambda old, b: old - b,
    "rsub": lambda old, b: b - old,
    "csub": _clamped_difference,
    "sub_clamp": _clamped_difference,
    "cond_sub": lambda old, b: where(old < b, old, old - b),
    "condxchg32": _stored_if_marked,
}
_WITH_TWO: dict[str, Callable[[Value, Value, Value], Value]] = {
    "cmpswap": lambda old, b, c: where(old == c, b, old),
    "mskor": lambda old, b, c: old & ~b | c,
    "wrap": lambda old, b, c: where(old >= b, old - b, old + c),
}


def _updated(name: str, flushes: bool, old: Value, b: Value, in_shared: Value) -> Value:
    if not old.format.is_float:
        return _OF_INTEGERS[name](old, b)
    if name in ("min", "max"):
        return where(is_nan(old) & is_nan(b), quieted(b), arithmetic.extreme(old, b, greatest=name == "max"))
    total = arithmetic.add(old, b)
    if flushes:
        total = where(in_shared, arithmetic.add(old, b, ftz=True), total)
    return total


@functools.cache
def _operation(space: Space, name: str, returns: bool, flushes: bool) -> Operation:
    update = functools.partial(_updated, name, flushes)
    if name in _WITH_TWO:
        return memory.atomic(space, 1, update, returns=returns, update_with_c=_WITH_TWO[name])
    return memory.atomic(space, 1, update, returns=returns, name={"swap": "exch"}.get(name, name))


def _update(code: WaveBuilder, place: Place, name: str, kind: Type, words: list[Scalar], returns: bool) -> list[Scalar]:
    """`words` has all the data. Returns those of the old value, if that is wanted."""
    size, names = kind.bits // 32, "bc" if name in _WITH_TWO else "b"
    require(len(words) == size * len(names), f"its data take {size * len(names)} registers, not {len(words)}")
    if size == 2:
        words = [code.joined(words[first : first + 2]) for first in range(0, len(words), 2)]
    b, *c = (each.view(*kind) for each in words)
    flushes = name == "add" and kind.element.is_float and place.space != "global" and code.modes.flushes(kind.element)
    old = [code.fresh(unsigned(kind.bits))] if returns else []
    second = {"c": c[0]} if c else {}
    code.emit(_operation(place.space, name, returns, flushes), old, **place.operands, b=[b], **second)
    return code.parted(old[0]) if old and size == 2 else old


def _kind_of(code: WaveBuilder) -> Type:
    mnemonic = code.statement.mnemonic
    return Type(type_named(mnemonic.rpartition("_")[2]).element, 2 if "_pk_" in mnemonic else 1)


@lowers(_VECTOR + "{name=swap,cmpswap,and,or,xor}_b{32,64}", _VECTOR + "{name=add,sub,inc,dec}_u{32,64}")
@lowers(_VECTOR + "{name=min,max}_{i32,u32,i64,u64,f32,num_f32}", _VECTOR + "{name=csub,sub_clamp,cond_sub}_u32")
@lowers(_VECTOR + "{name=add,cmpswap}_f32", _VECTOR + "pk_{name=add}_{f16,bf16}")
def atomic(code: WaveBuilder, family: str, name: str) -> None:
    """In a buffer, the old value takes the place of the first data."""
    policy = code.option("th") or ""
    returns = code.flag("glc") or "RETURN" in policy
    for hint in ("slc", "dlc", "scope"):
        code.option(hint)
    address = 1 if returns else 0
    words = code.words(0 if family == "buffer" else address + 1)
    old = _update(code, vector_place(code, family, address), name, _kind_of(code), words, returns)
    for register, word in zip(code.operands[0].registers, old, strict=False):
        code.assign(register, word)


@lowers("ds_{name=and,or,xor,mskor}{returns=,_rtn}_b{32,64}", "ds_{name=add,sub,rsub,inc,dec}{returns=,_rtn}_u{32,64}")
@lowers("ds_{name=min,max}{returns=,_rtn}_{i,u,f}{32,64}", "ds_{name=min,max}_num{returns=,_rtn}_f{32,64}")
@lowers("ds_{name=cmpstore}{returns=,_rtn}_{b,f}{32,64}", "ds_{name=storexchg}{returns=_rtn}_b{32,64}")
@lowers("ds_{name=add}{returns=,_rtn}_f32", "ds_pk_{name=add}{returns=,_rtn}_{f16,bf16}")
@lowers("ds_{name=cond_sub,sub_clamp}{returns=,_rtn}_u32")
@lowers("ds_{name=wrap}{returns=_rtn}_b32", "ds_{name=condxchg32}{returns=_rtn}_b64")
def atomic_in_lds(code: WaveBuilder, name: str, returns: str) -> None:
    name = {"cmpstore": "cmpswap", "storexchg": "swap"}.get(name, name)
    address = 1 if returns else 0
    words = [word for position in range(address + 1, len(code.operands)) for word in code.words(position)]
    old = _update(code, vector_place(code, "ds", address), name, _kind_of(code), words, bool(returns))
    if returns:
        code.write_words(0, old)


@lowers("ds_storexchg_2addr{stride=,_stride64}_rtn_{kind=b32,b64}")
def exchange_pair(code: WaveBuilder, stride: str, kind: str) -> None:
    old = []
    for position, place in enumerate(places_of_pair(code, 1, kind, stride), 2):
        old += _update(code, place, "swap", _kind_of(code), code.words(position), returns=True)
    code.write_words(0, old)


@lowers("ds_{way=append,consume}")
def count_lanes(code: WaveBuilder, way: str) -> None:
    """Each lane counts itself, and all get what the first one found."""
    place = Place("shared", At(code.resized(code.register("m0").low(unsigned(16)), U32), code.number("offset")))
    (old,) = _update(code, place, "add" if way == "append" else "sub", Type(U32), [Scalar.of(1)], returns=True)
    code.write(0, code.apply(operation_of(first_lane), U32, old, code.exec))
