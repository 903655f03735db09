"""The front end as a whole: from wherever a user keeps PTX to what the machine runs."""

import functools
import math

from rrlab.capture.launch import Launch
from rrlab.capture.ptx import search_source
from rrlab.display import list_text
from rrlab.errors import PtxError
from rrlab.executors import Inputs
from rrlab.languages.ptx.fusion.rewrite import Ptxas
from rrlab.languages.ptx.link import Captured, Linked, lay_out, link, size_of, start_of_arguments, symbols
from rrlab.languages.ptx.lower import lower
from rrlab.languages.ptx.sources import Kernel, load_kernel
from rrlab.languages.ptx.syntax import Function, Module
from rrlab.machine.assemble import Executable, assemble
from rrlab.machine.program import Program, Refusal
from rrlab.machine.setup import Setup, check_launch
from rrlab.model.defaults import PtxSource, portable_ptx, ptx_inputs
from rrlab.model.memory import Dim3


class PtxCode:
    """One kernel of a source. Only the source and the name are pickled."""

    def __init__(self, source: PtxSource, name: str) -> None:
        self._source, self._name = source, name
        self._kernel: Kernel = load_kernel(source, name)

    def __reduce__(self) -> tuple[object, ...]:
        return PtxCode, (portable_ptx(self._source), self._name)

    @property
    def inputs(self) -> Inputs:
        return ptx_inputs(self._source)

    @property
    def notes(self) -> tuple[str, ...]:
        return self._kernel.notes

    def executable(self, setup: Setup, keep_registers: bool) -> Executable:
        launch, profile, fuse = setup.launch, setup.profile, setup.fuse
        module, entry = self._kernel.module, self._kernel.entry
        if module.address_size != 64:
            raise PtxError(f"{module.name}: rrlab runs only modules with .address_size 64.")
        if "map_f64_to_f32" in module.target:
            raise PtxError(f"{module.name}: rrlab does not implement the target option map_f64_to_f32.")
        variables = (each for each in launch.allocations.values() if each.variable)
        captured = tuple(Captured(str(each.variable), each.base, each.size) for each in variables)
        optimises = "debug" not in module.target
        assembler = Ptxas(fuse and optimises, profile.interpolated_functions, optimises)
        arguments_start = start_of_arguments(entry, len(launch.args))
        linked, program = _lowered(module, entry, captured, assembler, arguments_start, _cluster(launch, entry))
        try:
            executable = assemble(program, profile, keep_registers)
        except Refusal as refusal:
            raise PtxError(str(refusal)) from None
        check_launch(launch, executable, _misfit(launch, linked))
        return executable


def ported_kernel(
    source: PtxSource, name: str | None, original: Launch
) -> tuple[str, dict[str, tuple[int, ...]], bytes]:
    """The name of a port's kernel, its directives, such as the block that it requires, and its arguments.

    Parameters that it never reads may follow the original's, as Triton's pointers to scratch memory do.
    """
    search = search_source(source)
    if name is None:
        names = list(dict.fromkeys(each for module in search.modules for each in module.entries))
        if search.defining(original.kernel) or not names:
            name = original.kernel
        elif len(names) > 1:
            raise PtxError(
                f"{search.where} has the kernels {list_text(names)}. Choose the port with kernel= (--port-kernel)."
            )
        else:
            name = names[0]
    entry = load_kernel(source, name).entry
    start = start_of_arguments(entry, len(original.args))
    offsets, end = lay_out(entry.parameters, start)
    read = set(symbols(operand for statement in entry.statements for operand in statement.operands))
    beyond = [
        each
        for each, offset in zip(entry.parameters, offsets, strict=True)
        if offset + size_of(each) > start + len(original.args)
    ]
    args = original.args.ljust(end - start, b"\0") if read.isdisjoint(beyond) else original.args
    return entry.name, entry.directives, args


@functools.lru_cache(maxsize=32)
def _lowered(
    module: Module,
    entry: Function,
    captured: tuple[Captured, ...],
    assembler: Ptxas,
    arguments_start: int,
    cluster: Dim3 | None,
) -> tuple[Linked, Program]:
    linked = link(module, entry, captured, arguments_start)
    return linked, lower(module, linked, assembler, cluster)


def _cluster(launch: Launch, entry: Function) -> Dim3 | None:
    return launch.cluster or _required(entry, "reqnctapercluster")


def _required(entry: Function, directive: str) -> Dim3 | None:
    if directive not in entry.directives:
        return None
    x, y, z = (*entry.directives[directive], 1, 1, 1)[:3]
    return x, y, z


def _misfit(launch: Launch, linked: Linked) -> str | None:
    """Why a card would refuse the launch, or why it cannot be of this kernel."""
    directives, threads = linked.entry.directives, math.prod(launch.block)
    if "maxntid" in directives and threads > (most := math.prod(directives["maxntid"])):
        return f"has {threads:,} threads in a block, and the limit is {most:,}"
    if (required := _required(linked.entry, "reqntid")) not in (None, launch.block):
        return f"has blocks of {launch.block} threads, and the kernel requires {required}"
    if len(launch.args) < (size := linked.sizes["param"]):
        return f"has {len(launch.args)} bytes of arguments, and the kernel takes {size}. Is this its PTX?"
    if "blocksareclusters" in directives:
        return "counts clusters in its grid (.blocksareclusters), which rrlab does not implement"
    if (cluster := _cluster(launch, linked.entry)) is None:
        if "explicitcluster" in directives:
            return "has no clusters, and the kernel requires them. Give their size with launch.replace(cluster=)"
    elif 0 in cluster:
        return f"would have clusters of {cluster} blocks"
    elif (required := _required(linked.entry, "reqnctapercluster")) not in (None, cluster):
        return f"has clusters of {cluster} blocks, and the kernel requires {required}"
    elif "maxclusterrank" in directives and math.prod(cluster) > (most := math.prod(directives["maxclusterrank"])):
        return f"has {math.prod(cluster):,} blocks in a cluster, and the kernel allows {most:,}"
    return None
