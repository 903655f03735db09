"""Lower a compute shader to a Program: calls are inlined, and blocks are put in the order of their constructs.

The scheduler runs the lanes at the lowest row first. With every construct before its merge block, lanes come together
again exactly there, which is Vulkan's maximal reconvergence.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from rrlab.display import list_text
from rrlab.languages.graphs import post_order
from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import RULES, AlreadyRefused, Builder, FloatMode
from rrlab.languages.spirv.declarations import declare_type
from rrlab.languages.spirv.instructions import (  # noqa: F401 (for their rules)
    algebra,
    arithmetic,
    atomics,
    composites,
    glsl,
    subgroups,
)
from rrlab.languages.spirv.instructions.matrices import MATRIX_RULES
from rrlab.languages.spirv.instructions.memory import as_scalars
from rrlab.languages.spirv.listing import SpirvListing
from rrlab.languages.spirv.module import EntryPoint, Instruction, SpirvError, SpirvFunction, SpirvModule
from rrlab.languages.spirv.pipeline import LaunchImage, Pipeline
from rrlab.languages.spirv.printing import debug_printf
from rrlab.languages.spirv.symbols import ShaderSymbols
from rrlab.languages.spirv.values import Data, DataType, Reference, Sort
from rrlab.languages.spirv.variables import Variables
from rrlab.machine.building import Scalar, TooLarge
from rrlab.machine.program import Failure, Operation, Origin, Program, Refusal, Role, Step, require
from rrlab.machine.registers import Label, Not, Register
from rrlab.machine.state import Kind
from rrlab.machine.warp import abort
from rrlab.numerics.formats import PRED

DEEPEST_CALL = 64
MOST_LOWERED = 1 << 21  # instructions, after inlining

_HINTS = ("OpSelectionMerge", "OpLoopMerge", "OpPhi", "OpLifetimeStart", "OpLifetimeStop", "OpAssumeTrueKHR")
_HARMLESS_MODES = (
    "LocalSizeHint",
    "DenormPreserve",
    "SignedZeroInfNanPreserve",
    "RoundingModeRTE",
    "MaximallyReconvergesKHR",
    "SubgroupUniformControlFlowKHR",
)
# What Python raises where an instruction's operands are not of the number, kinds or types that it must have.
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


_UNREACHABLE = Operation(abort, failure=Failure("is reached", "The shader runs where it says that it cannot."))


def entry_point(module: SpirvModule, name: str | None) -> EntryPoint:
    computing = [
        each for each in module.entry_points if each.model == "GLCompute" and each.function in module.functions
    ]
    if not computing:
        models = list_text(each.model for each in module.entry_points) or "no entry point"
        raise SpirvError(f"{module.name} has no compute shader, but {models}.")
    fitting = (
        computing if name is None and len(computing) == 1 else [e for e in computing if e.name == (name or "main")]
    )
    if not fitting:
        raise SpirvError(
            f"{module.name} has the shaders {list_text(each.name for each in computing)}. Choose with kernel=."
        )
    return fitting[0]


def block_of(module: SpirvModule, pipeline: Pipeline) -> tuple[int, int, int]:
    """The size of a workgroup, which specialisation may change."""
    try:
        return _ShaderLowering(module, pipeline, False, {}, {}).block()
    except TooLarge as limit:
        raise SpirvError(f"{module.name} {limit}.") from None


def lower(
    module: SpirvModule, pipeline: Pipeline, fuse: bool, addresses: Mapping[int, int], images: Mapping[int, LaunchImage]
) -> Program:
    """`addresses` has the launch's allocations by id, and `images` its images by argument offset."""
    lowering = _ShaderLowering(module, pipeline, fuse, addresses, images)
    code, start = lowering.code, Label("start")
    try:
        lowering.run()
    except TooLarge as limit:
        lowering.refused.append((code.origin, f"once its calls are inlined, the shader {limit}"))
    targets = {each.target for each in code.items if isinstance(each, Step) and each.kind is Kind.BRANCH}
    return Program(
        SpirvListing(module, lowering.callers, lowering.symbols, pipeline.subgroup),
        lowering.entry.head.line,
        lowering.origins,
        [start, *(each for each in code.items if isinstance(each, Step) or each in targets)],
        start,
        lowering.variables.layout,
        presets=code.presets,
        block_indices=lowering.variables.block_indices,
        zeroed=code.zeroed,
        refused=list({(origin.line, reason): (origin, reason) for origin, reason in lowering.refused}.values()),
        notes=list(code.notes),
        subgroup=pipeline.subgroup,
    )


class _Plan(NamedTuple):
    """What all calls of a function have in common."""

    order: list[int]  # of the blocks that can be reached
    phis: dict[int, list[tuple[Instruction, dict[int, int]]]]  # by block, each with its value by the block before


@dataclass
class _InlinedCall:
    function: SpirvFunction
    result: Sequence[Scalar]
    callers: Sequence[tuple[str, int]]
    end: Label = field(default_factory=lambda: Label("return"))
    labels: dict[int, Label] = field(default_factory=dict)
    block: int = 0  # that is being lowered
    following: int | None = None  # the block that is lowered next


class _ShaderLowering:
    def __init__(
        self,
        module: SpirvModule,
        pipeline: Pipeline,
        fuse: bool,
        addresses: Mapping[int, int],
        images: Mapping[int, LaunchImage],
    ) -> None:
        self._module, self._entry_point = module, entry_point(module, pipeline.entry)
        self.entry, self.code = module.functions[self._entry_point.function], Builder(module, pipeline, fuse)
        self.variables = Variables(self.code, addresses, images)
        self.symbols = ShaderSymbols(self.code)
        self.origins: list[Origin] = []
        self.callers: dict[Origin, Sequence[tuple[str, int]]] = {}
        self.refused: list[tuple[Origin, str]] = []
        self._lacks_operand = False  # something has used the result of a refused instruction
        self._plans: dict[SpirvFunction, _Plan] = {}
        self._calls: list[_InlinedCall] = []

    def block(self) -> tuple[int, int, int]:
        self._declare()
        with self._lowering(self.entry.head, Role.FRAME):
            self._apply_modes()
        return self.code.block

    def _declare(self) -> None:
        """The types and the constants."""
        code = self.code
        for instruction in self._module.declarations.values():
            if instruction.name != "OpVariable":
                with self._lowering(instruction, Role.FRAME):
                    if instruction.name.startswith("OpType"):
                        declare_type(code, instruction)
                    else:
                        self._define(instruction, self._rule(instruction))

    def run(self) -> None:
        """A refused type or constant counts only if something lacks it, as it may be another entry point's."""
        declarations = self._module.declarations
        lines = {each.line for each in declarations.values() if each.result}
        self._declare()
        held = [each for each in self.refused if each[0].line in lines]
        self.refused = [each for each in self.refused if each[0].line not in lines]
        self._lacks_operand = False
        self._lower_entry_point()
        if self.refused or self._lacks_operand:
            self.refused += held

    def _lower_entry_point(self) -> None:
        with self._lowering(self.entry.head, Role.FRAME):
            self._apply_modes()
        used = self._used_ids()
        for instruction in self._module.declarations.values():
            if instruction.name == "OpVariable" and instruction.result in used:
                with self._lowering(instruction, Role.FRAME):
                    self._define(instruction, self.variables.declare(instruction))
        with self._lowering(self.entry.head, Role.FRAME):
            if self.variables.zeroes_shared_memory:
                self.code.block_barrier()
            self._inline(_InlinedCall(self.entry, (), ()))
        self.code.origin = Origin(self.entry.head.line, f"the end of {self._entry_point.name}")
        self.code.items.append(Step(Kind.EXIT, self.code.origin, None, (), (), role=Role.FRAME))

    def _apply_modes(self) -> None:
        code, sizes = self.code, [1, 1, 1]
        for mode, operands in self._module.modes[self._entry_point.function]:
            if mode in ("LocalSize", "LocalSizeId"):
                sizes = list(operands if mode == "LocalSize" else map(code.number, operands))
            elif mode == "FPFastMathDefault":
                code.fast_math[code.type(operands[0]).format] = code.number(operands[1])
            elif mode in ("DenormFlushToZero", "RoundingModeRTZ"):
                known = code.float_modes.get(operands[0], FloatMode())
                is_flush = mode == "DenormFlushToZero"
                code.float_modes[operands[0]] = known._replace(ftz=True) if is_flush else known._replace(rounding="rz")
            else:
                require(mode in _HARMLESS_MODES, f"rrlab does not implement the execution mode {mode}")
        for key, instruction in self._module.declarations.items():
            built_in = code.decorations(instruction).get("BuiltIn")
            if built_in and grammar.name_of("BuiltIn", built_in[0]) == "WorkgroupSize":
                sizes = [each.number or 0 for each in code.scalars(key)]
        x, y, z = sizes
        require(min(sizes) > 0, f"its workgroup has the size {x}x{y}x{z}")
        code.block = x, y, z

    def _used_ids(self) -> set[int]:
        """The operands of what the entry point reaches."""
        used: set[int] = set()
        pending = [self.entry]
        while pending:
            for each in (each for block in pending.pop().blocks.values() for each in block):
                operands = each.ids
                callee = operands[0] if each.name == "OpFunctionCall" and operands else None
                if callee not in used and callee in self._module.functions:
                    pending.append(self._module.functions[callee])
                used.update(operands)
        return used

    @contextmanager
    def _lowering(self, instruction: Instruction, role: Role = Role.INSTRUCTION) -> Iterator[None]:
        """Steps that are added meanwhile are the instruction's. If it is refused, lowering goes on."""
        code, origin = self.code, Origin(instruction.line, instruction.name)
        code.origin, code.role, code.guard = origin, role, None
        code.spend(len(instruction.operands))
        if role is Role.INSTRUCTION:
            if len(self.origins) >= MOST_LOWERED:
                raise TooLarge(f"passes the limit of {MOST_LOWERED:,} instructions")
            self.origins.append(origin)
            if callers := self._calls[-1].callers:
                self.callers[origin] = callers
        try:
            yield
        except (AlreadyRefused, Refusal, *MALFORMED) as error:
            code.unusable.add(instruction.result or -1)
            if isinstance(error, Refusal):
                self.refused.append((origin, str(error)))
            elif isinstance(error, AlreadyRefused):
                self._lacks_operand = True
            else:
                self.refused.append((origin, "its operands do not fit. Check the module with spirv-val"))

    def _rule(self, instruction: Instruction) -> Sequence[Scalar] | Reference | None:
        if instruction.name in MATRIX_RULES and self.code.type(instruction.type).sort is Sort.FRAGMENT:
            return MATRIX_RULES[instruction.name](self.code, instruction)
        require(instruction.name in RULES, "rrlab does not implement this instruction")
        return RULES[instruction.name](self.code, instruction)

    def _define(self, instruction: Instruction, result: Sequence[Scalar] | Reference | None) -> None:
        code, key = self.code, instruction.result
        if result is None:
            return
        code.definitions[key] = instruction
        if isinstance(result, Reference):
            code.values[key] = result
        else:
            self._define_data(key, code.type(instruction.type), result)

    def _define_data(self, key: int, kind: DataType, result: Sequence[Scalar]) -> None:
        code = self.code
        scalars = [each.view(own) for each, own in zip(result, kind.formats, strict=True)]
        code.values[key] = Data(kind, scalars)
        for number, item in enumerate(each.item for each in scalars):
            if isinstance(item, Register) and not item.name:
                item.name, item.is_visible = f"%{key}[{number}]" if len(scalars) > 1 else f"%{key}", True

    def _inline(self, call: _InlinedCall) -> None:
        code, function = self.code, call.function
        require(function.blocks, "its function has no body")
        require(all(each.function is not function for each in self._calls), "it is recursive, which Vulkan forbids")
        require(len(self._calls) < DEEPEST_CALL, f"calls are nested more than {DEEPEST_CALL} deep, which is the limit")
        order, phis = self._plan(function)
        code.spend(sum(len(function.blocks[label]) for label in order))
        call.labels = {label: Label(str(label)) for label in order}
        self._calls.append(call)
        self.symbols.enter(function)
        for phi, _ in (each for label in order for each in phis[label]):
            with self._lowering(phi):
                self._define(phi, [code.fresh(each) for each in code.type(phi.type).formats])
        for call.block, call.following in zip(order, [*order[1:], None], strict=True):
            code.add(call.labels[call.block])
            for instruction in function.blocks[call.block]:
                if instruction.name not in _HINTS:
                    with self._lowering(instruction):
                        self.symbols.reach(instruction)
                        self._define(instruction, self._lower(call, instruction))
        code.add(call.end)
        self.symbols.leave()
        self._calls.pop()

    def _plan(self, function: SpirvFunction) -> _Plan:
        if function not in self._plans:
            self.code.spend(sum(len(each.operands) + 1 for block in function.blocks.values() for each in block))
            order = _in_order(function, self._successors)
            phis = {
                label: [
                    (each, dict(zip(each.operands[1::2], each.operands[::2], strict=True)))
                    for each in function.blocks[label]
                    if each.name == "OpPhi"
                ]
                for label in order
            }
            self._plans[function] = _Plan(order, phis)
        return self._plans[function]

    def _lower(self, call: _InlinedCall, instruction: Instruction) -> Sequence[Scalar] | Reference | None:
        code, operands = self.code, instruction.operands
        match instruction.name:
            case "OpVariable":
                return self.variables.declare(instruction)
            case "OpFunctionCall":
                return self._call(call, instruction)
            case "OpBranch":
                self._branch(call, [], operands[0])
            case "OpBranchConditional":
                self._branch(call, [(code.scalar(operands[0]).view(PRED), operands[1])], operands[2])
            case "OpSwitch":
                selector = code.scalar(operands[0]).unsigned
                tests = [
                    (code.compute(arithmetic.equal, selector, Scalar.of(value, selector.format), result=PRED), target)
                    for value, target in self._cases(instruction, selector.format.bits)
                ]
                self._branch(call, tests, operands[1])
            case "OpReturn" | "OpReturnValue":
                returned = as_scalars(code, operands[0]) if operands else ()
                for register, scalar in zip(call.result, returned, strict=True):
                    code.move(register, scalar)
                if len(self._calls) == 1:
                    code.control(Kind.EXIT)
                elif call.following is not None:
                    code.control(Kind.BRANCH, target=call.end)
            case "OpExtInst.DebugPrintf":
                debug_printf(code, self.variables, instruction)
            case "OpUnreachable":
                code.emit(_UNREACHABLE)
            case _:
                return self._rule(instruction)
        return None

    def _call(self, caller: _InlinedCall, instruction: Instruction) -> Sequence[Scalar]:
        code, (callee, *arguments) = self.code, instruction.operands
        function = self._module.functions[callee]
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            code.values[parameter.result] = code.value(argument)
            code.definitions[parameter.result] = parameter
        result = [code.fresh(each) for each in code.type(instruction.type).formats]
        self._inline(
            _InlinedCall(
                function, result, [instruction.source, *caller.callers] if instruction.source else caller.callers
            )
        )
        return result

    def _branch(self, call: _InlinedCall, tests: Sequence[tuple[Scalar, int]], otherwise: int) -> None:
        """Each lane goes to the target of the first test that holds. Lanes that wait keep their place in the order."""
        code, phis = self.code, self._plan(call.function).phis
        for condition, target in tests:
            if condition.number:
                otherwise = target
                break
            if not isinstance(test := condition.item, Register):
                continue
            if phis[target] or phis[otherwise]:
                test = code.copy(condition).item  # a phi may replace the condition itself
                assert isinstance(test, Register)
                self._hand_over(call, target, test)
            if len(tests) == 1 and target == call.following:
                self._hand_over(call, otherwise, Not(test))
                code.control(Kind.BRANCH, target=call.labels[otherwise], guard=Not(test))
                return
            code.control(Kind.BRANCH, target=call.labels[target], guard=test)
        self._hand_over(call, otherwise, None)
        if otherwise != call.following:
            code.control(Kind.BRANCH, target=call.labels[otherwise])

    def _hand_over(self, call: _InlinedCall, target: int, guard: Register | Not | None) -> None:
        """Give the phis of a block their values, all at once."""
        code = self.code
        moves: list[tuple[Scalar, Scalar]] = []
        for phi, values in self._plan(call.function).phis[target]:
            code.spend(1)
            moves += zip(code.scalars(phi.result), as_scalars(code, values[call.block]), strict=True)
        written = {register.item for register, source in moves if register.item is not source.item}
        moves = [
            (register, code.copy(each) if each.item in written else each)
            for register, each in moves
            if register.item in written
        ]
        code.guard = guard
        for register, source in moves:
            code.move(register, source)
        code.guard = None

    def _cases(self, switch: Instruction, bits: int) -> list[tuple[int, int]]:
        """The value and the target of each."""
        words, step = switch.operands[2:], 3 if bits == 64 else 2
        highs = words[1::step] if bits == 64 else [0] * (len(words) // 2)
        return [
            (low | high << 32, target)
            for low, high, target in zip(words[::step], highs, words[step - 1 :: step], strict=True)
        ]

    def _successors(self, function: SpirvFunction, branch: Instruction) -> Sequence[int]:
        if branch.name != "OpSwitch":
            return branch.operands[
                {"OpBranch": slice(1), "OpBranchConditional": slice(1, 3)}.get(branch.name, slice(0))
            ]
        bits = self.code.type(self._module.types_of[branch.operands[0]]).format.bits
        return [branch.operands[1], *(target for _, target in self._cases(branch, bits))]


def _in_order(function: SpirvFunction, successors: Callable[[SpirvFunction, Instruction], Sequence[int]]) -> list[int]:
    """The blocks that can be reached, in reverse post-order, searching from a header to its merge block first."""

    def targets(label: int) -> Sequence[int]:
        return successors(function, function.blocks[label][-1])

    def with_constructs(label: int) -> Sequence[int]:
        merges = (each for each in function.blocks[label][-2:] if each.name in ("OpLoopMerge", "OpSelectionMerge"))
        ends = [end for each in merges for end in each.operands[: 2 if each.name == "OpLoopMerge" else 1]]
        return [*ends, *reversed(targets(label))]

    first = next(iter(function.blocks))
    reached = set(post_order(first, targets))
    return [label for label in reversed(post_order(first, with_constructs)) if label in reached]
