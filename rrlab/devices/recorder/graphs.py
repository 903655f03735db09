"""CUDA graphs, which the recorder runs one node at a time so that it can see the memory between their kernels.

When the program makes a graph executable, each node is copied into a graph of its own, and later updates are made to
the copies too. At a launch the copies run in order, and the program's own call is given an empty graph.
"""

import ctypes
import graphlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import Structure, byref, c_uint32, c_uint64
from dataclasses import dataclass, field
from typing import NamedTuple

from rrlab.devices.cuda.driver import CudaError, Driver
from rrlab.devices.recorder.cupti import CLUSTER_DIMENSION, DriverCall, KernelCall, cluster_of
from rrlab.devices.recorder.host import word
from rrlab.devices.recorder.request import Unrecordable

GRAPH_LAUNCH = "cuGraphLaunch"
_INSTANTIATE, _ON_EXECUTABLE, _SET_ENABLED = "cuGraphInstantiate", "cuGraphExec", "cuGraphNodeSetEnabled"
GRAPH_CHANGES = (_INSTANTIATE, _ON_EXECUTABLE, _SET_ENABLED)  # how their names start

_KERNEL, _MEMCPY, _MEMSET, _HOST, _CHILD, _EMPTY, _WAIT_EVENT, _RECORD_EVENT = range(8)
_PARAMETERS_SIZE = 256  # more than those of any node take
_EDGE_DATA_SIZE = 8
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2

_UNKNOWN = "It was made before the recording began. The command rrlab record sees every graph."
_OTHER_NODES = "It has nodes that allocate, branch or wait for semaphores, which the recorder cannot run one at a time."
_NO_STAND_IN = "This driver does not let the recorder run a graph's nodes in its place."
_OTHER_CONTEXT = "It is not all in the context that launches it."
_UNFOLLOWED = "The program changed it in a way that the recorder cannot follow."


class _Copying(NamedTuple):
    """How a kind of node is read and added."""

    get: str
    add: str
    takes_context: bool = False
    is_by_value: bool = False


_COPYING = {
    _KERNEL: _Copying("cuGraphKernelNodeGetParams_v2", "cuGraphAddKernelNode_v2"),
    _MEMCPY: _Copying("cuGraphMemcpyNodeGetParams", "cuGraphAddMemcpyNode", takes_context=True),
    _MEMSET: _Copying("cuGraphMemsetNodeGetParams", "cuGraphAddMemsetNode", takes_context=True),
    _HOST: _Copying("cuGraphHostNodeGetParams", "cuGraphAddHostNode"),
    _WAIT_EVENT: _Copying("cuGraphEventWaitNodeGetEvent", "cuGraphAddEventWaitNode", is_by_value=True),
    _RECORD_EVENT: _Copying("cuGraphEventRecordNodeGetEvent", "cuGraphAddEventRecordNode", is_by_value=True),
}


class _KernelNode(Structure):
    """CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (
        ("function", c_uint64),
        ("geometry", c_uint32 * 7),
        ("table", c_uint64),
        ("extra", c_uint64),
        ("kernel", c_uint64),  # if there is no function
        ("context", c_uint64),
    )


@dataclass
class _NodeCopy:
    """One node in a graph of its own, or the nodes of a child graph."""

    kind: int
    graph: int = 0
    node: int = 0
    children: "dict[int, _NodeCopy]" = field(default_factory=dict)
    is_enabled: bool = True


def _walk(copies: dict[int, _NodeCopy]) -> Iterator[tuple[int, _NodeCopy]]:
    """Each of the program's nodes with its copy, in an order in which they may run."""
    for node, copy in copies.items():
        yield node, copy
        yield from _walk(copy.children)


@dataclass
class _Executable:
    context: int
    root: _NodeCopy = field(default_factory=lambda: _NodeCopy(_CHILD))
    by_node: dict[int, _NodeCopy] = field(default_factory=dict)  # those of child graphs too
    stand_in: int = 0


class Graphs:
    """The program's executable graphs."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._executables: dict[int, _Executable] = {}  # these two by the program's handle
        self._problems: dict[int, str] = {}
        self._tests: dict[int, int] = {}  # the stand-in that a thread is trying

    def note(self, call: DriverCall) -> None:
        """Follow one of GRAPH_CHANGES that succeeded."""
        handle, second = word(call.parameters), word(call.parameters, 1)
        try:
            if call.function.startswith(_INSTANTIATE):
                handle = word(handle)
                known = self._executables[handle] = _Executable(call.context)
                self._fill(known, known.root, second)
            elif call.function == "cuGraphExecDestroy":
                self._forget(handle)
            elif handle in self._executables and not call.function.startswith("cuGraphExecGet"):
                self._change(self._executables[handle], second, call)
        except (CudaError, Unrecordable) as error:
            self._forget(handle)
            self._problems[handle] = str(error)

    def nodes(self, call: DriverCall) -> list[tuple[int, KernelCall | None]]:
        """What a launch would run: graphs of one node each, with its kernel if it is one."""
        if (known := self._executables.get(handle := word(call.parameters))) is None:
            raise Unrecordable(self._problems.get(handle, _UNKNOWN))
        if known.context != call.context:
            raise Unrecordable(_OTHER_CONTEXT)
        copies = (copy for _, copy in _walk(known.root.children) if copy.graph and copy.is_enabled)
        return [(copy.graph, self._kernel(copy, call.context) if copy.kind == _KERNEL else None) for copy in copies]

    @contextmanager
    def in_place_of(self, call: DriverCall, graphs: list[int]) -> Iterator[tuple[list[int], int]]:
        """Executables and a stream, on which the caller must launch them all. Until then, a failure changes nothing."""
        driver = self._driver
        with ExitStack() as stack:
            executables = []
            for graph in graphs:
                executables.append(driver.get("cuGraphInstantiateWithFlags", graph, 0))
                stack.callback(driver.status, "cuGraphExecDestroy", executables[-1])
            handle, stream = word(call.parameters), word(call.parameters, 1)
            if not self._can_stand_in(stand_in := self._stand_in(handle), call.context):
                raise Unrecordable(_NO_STAND_IN)
            _replace_graph(call, stand_in)
            # The caller's own default stream is not this thread's, but it is ordered with the legacy stream.
            yield executables, _LEGACY_STREAM if stream in (0, _PER_THREAD_STREAM) else stream

    def answer_test(self, call: DriverCall) -> bool:
        """Whether this launch is the one with which the recorder tries the driver."""
        if call.thread not in self._tests:
            return False
        if call.status is None:
            _replace_graph(call, self._tests[call.thread])
        return True

    def _stand_in(self, handle: int) -> int:
        """An empty executable that lasts as long as the program's."""
        if not (known := self._executables[handle]).stand_in:
            empty = self._driver.get("cuGraphCreate", 0)
            known.stand_in = self._driver.get("cuGraphInstantiateWithFlags", empty, 0)
            self._driver.call("cuGraphDestroy", empty)
        return known.stand_in

    def _can_stand_in(self, stand_in: int, context: int) -> bool:
        """That a callback may change a call's parameters is not documented, and a graph must not run twice.

        So no graph at all is launched first, which succeeds only if the stand-in takes its place.
        """
        statuses = []

        def test() -> None:
            self._tests[threading.get_ident()] = stand_in
            self._driver.call("cuCtxSetCurrent", context)
            statuses.append(self._driver.status(GRAPH_LAUNCH, 0, _LEGACY_STREAM))
            del self._tests[threading.get_ident()]

        (tester := threading.Thread(target=test, daemon=True)).start()  # CUPTI ignores calls inside a callback
        tester.join()
        return statuses == [0]

    def _change(self, known: _Executable, subject: int, call: DriverCall) -> None:
        """`subject` is a new graph, or one of the nodes."""
        if call.function == "cuGraphExecUpdate":
            self._fill(known, known.root, subject)
        elif (copy := known.by_node.get(subject)) is None:
            raise Unrecordable(_UNFOLLOWED)
        elif call.function == _SET_ENABLED:
            copy.is_enabled = bool(word(call.parameters, 2) & 0xFFFFFFFF)
        elif call.function == "cuGraphExecChildGraphNodeSetParams":
            self._fill(known, copy, word(call.parameters, 2))
        elif copy.node:  # each function that changes an executable has a twin that changes a graph
            self._driver.call(call.variant.replace(_ON_EXECUTABLE, "cuGraph"), copy.node, word(call.parameters, 2))
        else:
            raise Unrecordable(_UNFOLLOWED)

    def _fill(self, known: _Executable, parent: _NodeCopy, graph: int) -> None:
        if not all(copy.is_enabled for _, copy in _walk(parent.children)):
            raise Unrecordable(_UNFOLLOWED)  # they stay disabled, and the new graph has other handles for them
        self._destroy(parent)
        self._copy_nodes(graph, parent, known.context)
        known.by_node = dict(_walk(known.root.children))

    def _copy_nodes(self, graph: int, parent: _NodeCopy, context: int) -> None:
        driver = self._driver
        for node in self._in_order(graph):
            driver.call("cuGraphNodeGetType", node, byref(kind := c_uint32()))
            copy = parent.children[node] = _NodeCopy(kind.value)
            if copy.kind == _CHILD:
                driver.call("cuGraphChildGraphNodeGetGraph", node, byref(child := c_uint64()))
                self._copy_nodes(child.value, copy, context)
            elif copying := _COPYING.get(copy.kind):
                driver.call(copying.get, node, parameters := (c_uint64 * (_PARAMETERS_SIZE // 8))())
                arguments = [parameters[0] if copying.is_by_value else parameters]
                if copying.takes_context:
                    arguments.append(context)
                copy.graph = driver.get("cuGraphCreate", 0)
                copy.node = driver.get(copying.add, copy.graph, None, 0, *arguments)
                if copy.kind == _KERNEL:
                    driver.call("cuGraphKernelNodeCopyAttributes", copy.node, node)
            elif copy.kind != _EMPTY:
                raise Unrecordable(_OTHER_NODES)

    def _in_order(self, graph: int) -> list[int]:
        """Each node after those that it depends on. The order is the same in every run of a program."""
        driver, count = self._driver, c_uint64()
        driver.call("cuGraphGetNodes", graph, None, byref(count))
        if not count.value:
            return []
        driver.call("cuGraphGetNodes", graph, nodes := (c_uint64 * count.value)(), byref(count))
        sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter(dict.fromkeys(nodes, ()))
        driver.call("cuGraphGetEdges_v2", graph, None, None, None, byref(count))
        if count.value:
            starts, ends = (c_uint64 * count.value)(), (c_uint64 * count.value)()
            data = ctypes.create_string_buffer(_EDGE_DATA_SIZE * count.value)
            driver.call("cuGraphGetEdges_v2", graph, starts, ends, data, byref(count))
            for start, end in zip(starts, ends, strict=True):
                sorter.add(end, start)
        return list(sorter.static_order())

    def _kernel(self, copy: _NodeCopy, context: int) -> KernelCall:
        driver = self._driver
        driver.call(_COPYING[_KERNEL].get, copy.node, byref(node := _KernelNode()))
        if node.context not in (0, context):
            raise Unrecordable(_OTHER_CONTEXT)
        driver.call("cuGraphKernelNodeGetAttribute", copy.node, CLUSTER_DIMENSION, size := (c_uint32 * 16)())
        function = node.function or node.kernel
        return KernelCall(function, tuple(node.geometry), 0, node.table, node.extra, cluster_of(size[:]))

    def _forget(self, handle: int) -> None:
        self._problems.pop(handle, None)
        if known := self._executables.pop(handle, None):
            self._destroy(known.root)
            if known.stand_in:
                self._driver.status("cuGraphExecDestroy", known.stand_in)

    def _destroy(self, parent: _NodeCopy) -> None:
        for _, copy in _walk(parent.children):
            if copy.graph:
                self._driver.status("cuGraphDestroy", copy.graph)
        parent.children = {}


def _replace_graph(launch: DriverCall, executable: int) -> None:
    c_uint64.from_address(launch.parameters).value = executable
