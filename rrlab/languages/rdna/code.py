"""The front end as a whole: one kernel of a code object, as the machine runs it."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rrlab.capture.launch import Launch
from rrlab.errors import ReplayError
from rrlab.executors import Inputs
from rrlab.languages.rdna.code_object import CodeObject, CodeObjectError, KernelDescriptor
from rrlab.languages.rdna.lower import lower
from rrlab.languages.rdna.start import HAS_WAVES_OF_32, own_size
from rrlab.languages.rdna.syntax import Disassembly
from rrlab.machine.assemble import Executable, assemble
from rrlab.machine.building import TooLarge
from rrlab.machine.program import Program, Refusal, StaticMemory
from rrlab.machine.runtime.repeatability import approximation_notes
from rrlab.machine.runtime.workers import Run
from rrlab.machine.runtime.writes import RangeLog
from rrlab.machine.setup import Setup, check_launch
from rrlab.model.memory import Dim3
from rrlab.model.writes import Patch


class Preparation(NamedTuple):
    """Another kernel of the object, which runs first on the same arguments."""

    kernel: str
    grid: Dim3
    block: Dim3


@dataclass(frozen=True)
class RdnaCode:
    """It holds the object's bytes and their text, so a file that is built again changes no port that is open."""

    name: str
    data: bytes = field(repr=False)
    objdump: str = field(repr=False)
    kernel: str
    notes: tuple[str, ...] = ()
    preparation: Preparation | None = None
    noun = "code object"

    @property
    def inputs(self) -> Inputs:
        return Inputs.of([])

    @property
    def module(self) -> CodeObject:
        return _module(self.name, self.data)

    def executable(self, setup: Setup, keep_registers: bool) -> Executable:
        """The compiler has contracted all that it will, so `fuse` changes nothing."""
        kernel = self.module.kernels[self.kernel]
        if not kernel.properties & HAS_WAVES_OF_32:
            raise CodeObjectError(f"{self.name}: {kernel.name} has waves of 64, and rrlab runs only waves of 32.")
        try:
            executable = assemble(_lowered(self.module, self.objdump, kernel), setup.profile, keep_registers)
        except Refusal as refusal:
            raise CodeObjectError(str(refusal)) from None
        except TooLarge as excess:
            raise CodeObjectError(f"{self.name}: {kernel.name} {excess}.") from None
        check_launch(setup.launch, executable, _misfit(setup.launch, kernel))
        if self.preparation is None:
            return executable
        known, key = _PREPARED.setdefault(setup.launch, {}), (self, setup.profile, setup.tolerant)
        if key not in known:
            known[key] = self._prepare(self.preparation, setup)
        return known[key].starting(executable)

    def _prepare(self, preparation: Preparation, setup: Setup) -> "_Prepared":
        code = replace(self, kernel=preparation.kernel, preparation=None)
        launch = replace(setup.launch, **preparation._asdict(), shared=0, code=code)
        setup = replace(setup, launch=launch, code=code)
        executable = setup.executable()
        run = Run(setup, executable, None, log := RangeLog())
        try:
            run.execute(lambda _: None)
        except ReplayError as error:
            advice = f'To step through it, open the port with kernel="{code.kernel}" (--port-kernel).'
            raise ReplayError(f"{error}\nThis is in {code.kernel}, which runs before {self.kernel}. {advice}") from None
        totals = run.totals()
        patches = run.memory.patches(log.parts)
        notes = [*totals.stray_notes(), *approximation_notes(executable.program, totals.runs, setup.profile)]
        if patches:
            notes.append("It wrote to the launch's own memory. The Result has those bytes, but no block owns them.")
        return _Prepared(run.memory.variables.tobytes(), patches, [f"{code.kernel}: {note}" for note in notes])


@dataclass(frozen=True)
class _Prepared:
    """What a preparation leaves: the object's image with its variables, and what it wrote elsewhere."""

    image: bytes
    patches: dict[int, Patch]
    notes: list[str]
    _started: dict[Executable, Executable] = field(default_factory=dict)

    def starting(self, executable: Executable) -> Executable:
        """The same code, which starts from this memory."""
        if executable not in self._started:
            program, module = executable.program, StaticMemory(len(self.image), {0: self.image})
            memory = replace(program.memory, module=module, patches=self.patches)
            program = replace(program, memory=memory, notes=[*self.notes, *program.notes])
            self._started[executable] = replace(executable, program=program)
        return self._started[executable]


_PREPARED: WeakKeyDictionary[Launch, dict[object, _Prepared]] = WeakKeyDictionary()
_module = functools.lru_cache(maxsize=32)(CodeObject)
_disassembly = functools.lru_cache(maxsize=8)(Disassembly)


@functools.lru_cache(maxsize=32)
def _lowered(module: CodeObject, objdump: str, kernel: KernelDescriptor) -> Program:
    return lower(module, _disassembly(objdump), kernel)


def _misfit(launch: Launch, kernel: KernelDescriptor) -> str | None:
    if (threads := math.prod(launch.block)) > kernel.most_threads:
        return f"has {threads:,} threads in a block, and the kernel was built for {kernel.most_threads:,} at most"
    if kernel.required_block not in (None, launch.block):
        return f"has blocks of {launch.block} threads, and the kernel requires {kernel.required_block}"
    if len(launch.args) < own_size(kernel):
        return f"has {len(launch.args)} bytes of arguments, and the kernel takes {own_size(kernel)}"
    return None
