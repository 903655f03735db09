"""Routines: functions over Values as cached machine code, and the intrinsics with which Numba functions call them."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import config, extending, from_dtype, types

from rrlab.numerics.formats import U32, Format
from rrlab.numerics.lanes.values import Value, builder, emitting, ir_type
from rrlab.numerics.native import is_cached, read_cached, write_cached
from rrlab.progress import shielded

_PLACEHOLDER = "rrlab.routine"
_lock = threading.Lock()
_loaded: dict[str, int] = {}

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
_U32, _U64 = ir.IntType(32), ir.IntType(64)


class Routine:
    """A C function that returns a u32. Making one emits its IR; asking for its address loads or compiles it."""

    def __init__(self, body: Callable[..., Value], parameters: Sequence[Format]) -> None:
        module = ir.Module()
        signature = ir.FunctionType(ir_type(U32), [ir_type(parameter) for parameter in parameters])
        function = ir.Function(module, signature, _PLACEHOLDER)
        function.attributes.add("nounwind")
        with emitting(ir.IRBuilder(function.append_basic_block())):
            arguments = [Value(value, kind, None) for value, kind in zip(function.args, parameters, strict=True)]
            builder().ret(body(*arguments).ir)
        self._text = str(module)
        identity = repr((self._text, llvm.llvm_version_info, _processor(), _optimise.__code__.co_names))
        self._name = f"rrlab_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"

    @property
    def is_compiled(self) -> bool:
        return self._name in _loaded or is_cached(f"routines/{self._name}")

    @property
    def address(self) -> int:
        return _loaded.get(self._name) or shielded(self._load)  # llvmlite's destructors would swallow a Ctrl-C

    def _load(self) -> int:
        with _lock:
            if self._name not in _loaded:
                if (code := read_cached(f"routines/{self._name}")) is None:
                    write_cached(f"routines/{self._name}", code := _target().emit_object(self._module()))
                _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
                _engine().finalize_object()
                _loaded[self._name] = _engine().get_function_address(self._name)
            return _loaded[self._name]

    def verify(self) -> None:
        """Raise LLVM's RuntimeError now if its code is ill-typed, and not when it is first run."""
        if not self.is_compiled:
            shielded(self._verify)

    def _verify(self) -> None:
        with _lock:
            self._parsed()

    def _module(self) -> llvm.ModuleRef:
        module = self._parsed()
        _optimise(module)
        return module

    def _parsed(self) -> llvm.ModuleRef:
        module = llvm.parse_assembly(self._text.replace(_PLACEHOLDER, self._name), llvm.create_context())
        module.triple, module.data_layout = _target().triple, str(_target().target_data)
        module.verify()
        return module


def has_half_conversions() -> bool:
    """Without them LLVM would call helper routines that the JIT lacks, and the process would crash."""
    triple, _, features = _processor()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


def has_wide_vectors() -> bool:
    """Whether there are 32 registers of 64 bytes, and not about a quarter of that."""
    return "+avx512f" in _processor()[2].split(",")


@functools.cache
def _processor() -> tuple[str, str, str]:
    """Triple, name and features. Numba's NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply here too."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    features = llvm.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return llvm.get_process_triple(), config.CPU_NAME or llvm.get_host_cpu_name(), features


def _new_target() -> llvm.TargetMachine:
    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=2, reloc=relocation, codemodel="jitdefault", jit=True)


_target = functools.cache(_new_target)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target())  # it takes its target over


def _optimise(module: llvm.ModuleRef) -> None:
    """The IR is already vector code: a few clean-ups do as well as a full pipeline, in a fraction of the time."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options()))


@intrinsic
def call_routine(typing_context: Any, routine: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    """Call a routine of three u64 and two u32."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        kind = ir.FunctionType(_U32, [_U64, _U64, _U64, _U32, _U32])
        return code.zext(code.call(code.inttoptr(arguments[0], kind.as_pointer()), arguments[1:]), _U64)

    return types.int64(*[types.int64] * 4, types.uint32, types.uint32), generate


@intrinsic
def load_word(typing_context: Any, address: Any) -> Any:
    """The u32 at an address."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return code.zext(code.load(code.inttoptr(arguments[0], _U32.as_pointer())), _U64)

    return types.int64(types.int64), generate


@intrinsic
def store_word(typing_context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        code.store(arguments[1], code.inttoptr(arguments[0], _U32.as_pointer()))

    return types.void(types.int64, types.uint32), generate


@intrinsic
def integers_at(typing_context: Any, address: Any) -> Any:
    """The i64s from an address on, which can be indexed."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return code.inttoptr(arguments[0], _U64.as_pointer())

    return types.CPointer(types.int64)(types.int64), generate


def records_of(dtype: Any) -> Any:
    """An intrinsic that takes an address and an index, and gives that record of the array there."""

    def record_at(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            start = code.add(arguments[0], code.mul(arguments[1], _U64(dtype.itemsize)))
            return code.inttoptr(start, context.get_value_type(signature.return_type))

        return from_dtype(dtype)(types.int64, types.int64), generate

    return intrinsic(record_at)


@intrinsic
def highest_bit(typing_context: Any, bits: Any) -> Any:
    """Its position, or -1 if there is none."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return code.sub(_U64(63), code.ctlz(arguments[0], ir.IntType(1)(0)))

    return types.int64(types.int64), generate


@intrinsic
def take_ticket(typing_context: Any, address: Any) -> Any:
    """The i64 at an address, which is incremented atomically."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return code.atomic_rmw("add", code.inttoptr(arguments[0], _U64.as_pointer()), _U64(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def address_of(typing_context: Any, array: Any) -> Any:
    """Where an array's data starts."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return code.ptrtoint(context.make_array(array)(context, code, arguments[0]).data, _U64)

    return types.int64(array), generate
