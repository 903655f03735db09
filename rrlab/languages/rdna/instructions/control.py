"""Branches, calls, barriers, EXEC, hardware registers, and what only paces a real chip."""

import functools

import numpy as np

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.code_object import BASE
from rrlab.languages.rdna.declare import lowers
from rrlab.languages.rdna.mode import HardwareField
from rrlab.machine import limits
from rrlab.machine.building import Scalar, TooLarge, operation_of
from rrlab.machine.effects import Order, Scope
from rrlab.machine.operations.bits import COMBINE, INVERT, extract_field
from rrlab.machine.operations.integers import add
from rrlab.machine.operations.memory import fence_of
from rrlab.machine.program import Failure, Operation, Refusal, Role, require
from rrlab.machine.registers import Not, Register
from rrlab.machine.state import Fault, Kind
from rrlab.machine.warp import Warp, abort, mask_of
from rrlab.numerics.formats import PRED, U32, U64
from rrlab.numerics.lanes import Value, lookup, minimum

_WORKGROUP_BARRIER = (-1, 0xFFFF)  # as s_barrier_signal and s_barrier_wait are written
# The counters of cycles, with their lowest bit and their width in one clock of 64 bits.
_CYCLES = {"SHADER_CYCLES": (0, 20), "SHADER_CYCLES_LO": (0, 32), "SHADER_CYCLES_HI": (32, 32)}
_TICKS, _TICKS_PER_READING = Register("clock", "b64"), 1024


def nonzero(result: Value) -> Value:
    """What most scalar instructions put in SCC."""
    return result != 0


@lowers("s_{nop,clause,delay_alu,sleep,sleep_var,setprio,wakeup,icache_inv,inst_prefetch,set_inst_prefetch_distance}")
@lowers("s_waitcnt{,_vmcnt,_expcnt,_lgkmcnt,_depctr}", "s_wait_{alu,idle,event}")
@lowers("s_wait_{load,sample,bvh,exp,ds,km}cnt", "s_wait_loadcnt_dscnt", "s_singleuse_vdst")
@lowers("s_prefetch_{inst,data}{,_pc_rel}", "s_buffer_prefetch_data", "s_{inc,dec}perflevel", "v_{nop,pipeflush}")
@lowers("s_version", "s_ttracedata{,_imm}")
def pace(code: WaveBuilder) -> None:
    """Every instruction is over at once here, so there is nothing to wait for or to prepare."""
    for name in code.statement.modifiers:
        code.option(name)


@lowers("s_waitcnt_vscnt", "s_wait_storecnt{,_dscnt}")
def wait_for_stores(code: WaveBuilder) -> None:
    """That is all there is to a release, since the caches write through."""
    pace(code)
    code.emit(fence_of(Order.RELEASES, Scope.DEVICE))


@lowers("s_sendmsg")
def send_message(code: WaveBuilder) -> None:
    require("DEALLOC_VGPRS" in code.operands[0].text, "the only message that is implemented is MSG_DEALLOC_VGPRS")


# Branches and calls.


@lowers("s_endpgm")
def end(code: WaveBuilder) -> None:
    code.control(Kind.EXIT)


_ABORT = Operation(abort, failure=Failure("aborts the kernel"))


@lowers("s_{trap,sethalt,code_end}")
def trap(code: WaveBuilder) -> None:
    code.emit(_ABORT)
    code.control(Kind.EXIT)


@lowers("s_branch", "s_cbranch_{test=scc0,scc1,vccz,vccnz,execz,execnz}")
def branch(code: WaveBuilder, test: str = "") -> None:
    guard: Register | Not | None = None
    if test:
        word = None if test.startswith("scc") else code.register("vcc_lo" if test.startswith("vcc") else "exec_lo")
        is_set = (code.apply(operation_of(nonzero), PRED, result=word) if word else code.scc).item
        assert isinstance(is_set, Register)
        guard = is_set if test.endswith(("1", "nz")) else Not(is_set)
    assert code.instruction.branch_target is not None
    code.control(Kind.BRANCH, target=code.labels[code.instruction.branch_target], guard=guard)


@lowers("s_getpc_b64")
def get_pc(code: WaveBuilder) -> None:
    following = BASE + code.instruction.end
    code.write_words(0, [Scalar.of(following), Scalar.of(following >> 32)])


@lowers("s_call_b64")
def call(code: WaveBuilder) -> None:
    get_pc(code)
    code.finish()
    branch(code)


@lowers("s_{how=set,swap}pc_b64")
def jump(code: WaveBuilder, how: str) -> None:
    targets = tuple(sorted(code.reach.indirect_targets))
    require(targets, "rrlab cannot tell where it leads")
    if len(targets) ** 2 > limits.CALL_TARGETS:
        raise TooLarge(f"has {len(targets):,} places that calls and returns lead to, which is too many")
    index = code.apply(_position_among(targets), U32, code.read(-1, U64))
    if how == "swap":
        get_pc(code)
    code.finish()
    code.control(Kind.SWITCH, index.item, len(targets), *(code.labels[each] for each in targets))


@functools.lru_cache(maxsize=32)
def _position_among(targets: tuple[int, ...]) -> Operation:
    positions = np.full((targets[-1] - targets[0]) // 4 + 2, len(targets), np.uint32)  # by word
    positions[(np.array(targets) - targets[0]) // 4] = range(len(targets))

    def meaning(warp: Warp, a: Value) -> Value:
        position = lookup(positions, minimum(a[0] - (BASE + targets[0]) >> 2, len(positions) - 1))
        warp.fail_in(mask_of((position == len(targets)).tile(len(a))), Fault.OWN, a)
        return position

    return Operation(meaning, failure=Failure("jumps to {value:#x}, where no function starts and no call returns"))


# Barriers.


@lowers("s_barrier", "s_barrier_{half=signal,wait}")
def barrier(code: WaveBuilder, half: str = "wait") -> None:
    """RDNA 4's waves meet when they wait, which is one of the orders that its two halves allow."""
    require(all(each.number in _WORKGROUP_BARRIER for each in code.operands), "named barriers are not implemented")
    if half == "wait":
        code.role = Role.CONVERGENT
        code.block_barrier()
        code.role = Role.INSTRUCTION


# EXEC. With waves of 32, its high word is a register like any other.


def bit_logic(code: WaveBuilder, logic: str, a: Scalar, b: Scalar) -> Scalar:
    """`not0` inverts `a` first, and `not1` inverts `b`."""
    name, _, inverted = logic.partition("_")
    operands = [a, b]
    if inverted:
        operands[int(inverted[-1])] = code.apply(INVERT, a.format, operands[int(inverted[-1])])
    if name in COMBINE:
        return code.apply(COMBINE[name], a.format, *operands)
    return code.apply(INVERT, a.format, code.apply(COMBINE[name.replace("n", "", 1)], a.format, *operands))


@lowers("s_{logic=and,or,xor,nand,nor,xnor,and_not0,or_not0,and_not1,or_not1}_{keeps=save}exec_b32")
@lowers("s_{logic=and_not0,and_not1}_{keeps=wr}exec_b32")
def change_exec(code: WaveBuilder, logic: str, keeps: str) -> None:
    old = code.register("exec_lo")
    new = bit_logic(code, logic, code.read(1), old)
    code.assign("scc", code.apply(operation_of(nonzero), PRED, result=new))
    code.write(0, old if keeps == "save" else new)
    code.assign("exec_lo", new)


# Hardware registers. `Reach` has followed the changes of MODE.


@lowers("s_{round,denorm}_mode")
def set_modes(code: WaveBuilder) -> None:
    require(isinstance(code.operands[0].number, int), "it takes a number")


@lowers("s_setreg{,_imm32}_b32")
def set_field(code: WaveBuilder) -> None:
    """SCHED_MODE says which hazards the chip leaves to the compiler."""
    _field_among(code.operands[0].text, "MODE", "SCHED_MODE")


@lowers("s_getreg_b32")
def get_field(code: WaveBuilder) -> None:
    field = _field_among(code.operands[1].text, "MODE", *_CYCLES)
    if field.register == "MODE":
        code.write(0, Scalar.of(code.modes.read(field.mask) >> field.low))
    else:
        low, width = _CYCLES[field.register]
        bounds = Scalar.of(low + field.low), Scalar.of(max(min(field.width, width - field.low), 0))
        code.write(0, code.resized(code.apply(operation_of(_field), U64, _clock(code), *bounds), U32))


def _field_among(text: str, *registers: str) -> HardwareField:
    if (field := HardwareField.named(text)).register not in registers:
        raise Refusal(f"the hardware register {field.register} is not implemented")
    return field


def _field(a: Value, b: Value, c: Value) -> Value:
    return extract_field(a, b, c)


@lowers("s_sendmsg_rtn_{kind=b32,b64}")
def get_time(code: WaveBuilder, kind: str) -> None:
    require("GET_REALTIME" in code.operands[1].text, "the only message that is implemented is MSG_RTN_GET_REALTIME")
    code.write(0, code.resized(_clock(code), U64 if kind == "b64" else U32))


def _clock(code: WaveBuilder) -> Scalar:
    """It advances at each reading, so that a loop that waits for it ends."""
    code.note("The kernel reads a clock. A card's values vary, and those of a replay are made up.")
    if _TICKS not in code.zeroed:
        code.zeroed.append(_TICKS)
    ticks = Scalar(_TICKS, U64)
    code.emit(operation_of(add), [ticks], a=ticks, b=Scalar.of(_TICKS_PER_READING, U64))
    return code.copy(ticks)
