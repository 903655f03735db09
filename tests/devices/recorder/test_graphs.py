"""CUDA graphs, on a stand-in for the driver. Each kernel multiplies and adds, so that order and repeats show."""

import ctypes
import itertools
import struct
from copy import copy
from ctypes import addressof, c_uint64, create_string_buffer
from types import SimpleNamespace

import numpy as np
import pytest

import rrlab
from tests.devices.recorder.test_recording import ADD, assert_replays
from tests.support.fake_gpu import INVALID_VALUE, FakeGpu, give, table_of

KERNEL, MEMSET, CHILD, EMPTY, CONDITIONAL = 0, 2, 4, 5, 13
STEP = ADD.replace("data) {", "data, .param .u32 step) { .reg .b32 s; ld.param.u32 s, [step];").replace(
    "add.u32 v, v, 1", "mad.lo.u32 v, v, 10, s"
)


class GraphGpu(FakeGpu):
    """A graph is a list of nodes, and an executable a list of copies. Each node depends on the one after it."""

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.objects, self.handles, self.tables = {}, itertools.count(0x10000), []
        self.heeds_changed_parameters = True
        self.data = np.zeros(32, np.uint32)
        self.base, self.kernel = self.allocate(self.data), self.load(STEP.encode(), "add", [8, 4])

    def new(self, value):
        self.objects[handle := next(self.handles)] = value
        return handle

    def node(self, kind, parameters=b"", child=None):
        return self.new(SimpleNamespace(kind=kind, parameters=parameters, child=child, is_enabled=True))

    def parameters(self, step):
        self.tables.append(table_of([np.uint64(self.base), np.uint32(step)]))
        return struct.pack("<Q7I4xQ24x", self.kernel, 1, 1, 1, 32, 1, 1, 0, addressof(self.tables[-1]))

    def step(self, step):
        return self.node(KERNEL, self.parameters(step))

    def graph(self, *nodes):
        return self.new(list(reversed(nodes)))

    def frozen(self, graph):
        return {node: copy(self.objects[node]) for node in reversed(self.objects[graph])}

    def instantiate(self, graph):
        made = c_uint64(self.new(self.frozen(graph)))
        self.report("cuGraphInstantiateWithFlags", struct.pack("<QQ", addressof(made), graph))
        return made.value

    def launch_graph(self, executable):
        self.tell("cuGraphLaunch", parameters := (c_uint64 * 2)(executable, 0), None)
        chosen = parameters[0] if self.heeds_changed_parameters else executable
        self.run(self.objects.get(chosen, {}))
        self.tell("cuGraphLaunch", parameters, status := 0 if chosen else INVALID_VALUE)
        return status

    def run(self, nodes):
        for node in (each for each in nodes.values() if each.is_enabled):
            if node.kind == KERNEL:
                table = (c_uint64 * 2).from_address(struct.unpack_from("<Q", node.parameters, 40)[0])
                self.data[:] = self.data * 10 + ctypes.c_uint32.from_address(table[1]).value
            elif node.kind == MEMSET:
                self.data[:] = 9
            elif node.kind == CHILD:
                self.run(self.frozen(node.child))

    def cuGraphLaunch(self, executable, stream):
        return self.launch_graph(executable.value)

    def cuGraphCreate(self, graph, flags):
        return give(graph, self.graph())

    def cuGraphDestroy(self, handle):
        del self.objects[handle.value]

    cuGraphExecDestroy = cuGraphDestroy

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        return give(executable, self.new(self.frozen(graph.value)))

    def cuGraphGetNodes(self, graph, nodes, count):
        if nodes:
            nodes[:] = self.objects[graph.value]
        return give(count, len(self.objects[graph.value]))

    def cuGraphGetEdges_v2(self, graph, starts, ends, data, count):
        nodes = self.objects[graph.value]
        if starts:
            starts[:], ends[:] = nodes[1:], nodes[:-1]
        return give(count, len(nodes) - 1)

    def cuGraphNodeGetType(self, node, kind):
        return give(kind, self.objects[node.value].kind)

    def cuGraphChildGraphNodeGetGraph(self, node, graph):
        return give(graph, self.objects[node.value].child)

    def cuGraphKernelNodeGetParams_v2(self, node, parameters):
        ctypes.memmove(parameters, data := self.objects[node.value].parameters, len(data))

    cuGraphMemsetNodeGetParams = cuGraphKernelNodeGetParams_v2

    def cuGraphKernelNodeSetParams_v2(self, node, address):
        self.objects[node.value].parameters = ctypes.string_at(address.value, 72)

    def cuGraphAddKernelNode_v2(self, node, graph, dependencies, count, parameters, kind=KERNEL):
        self.objects[graph.value].append(made := self.node(kind, bytes(parameters)[:72]))
        return give(node, made)

    def cuGraphAddMemsetNode(self, *arguments):
        return self.cuGraphAddKernelNode_v2(*arguments[:5], MEMSET)

    def cuGraphKernelNodeCopyAttributes(self, target, source):
        pass

    def cuGraphKernelNodeGetAttribute(self, node, attribute, value):
        pass


def results(gpu):
    return [int(each.recorded.view(0, "u32")[0]) for each in rrlab.open_capture(gpu.folder).launches]


def test_each_kernel_is_recorded_in_order_and_runs_once(tmp_path):
    gpu = GraphGpu(tmp_path)
    child = gpu.node(CHILD, child=gpu.graph(gpu.step(2), gpu.step(3)))
    gpu.launch_graph(gpu.instantiate(gpu.graph(gpu.node(MEMSET), gpu.step(1), gpu.node(EMPTY), child, gpu.step(4))))
    assert (results(gpu), gpu.data[0]) == ([91, 912, 9123, 91234], 91234)
    assert_replays(rrlab.open_capture(tmp_path).launches[2])


@pytest.mark.parametrize(("options", "kept"), [({"limit": 1}, [1]), ({"skip": 3, "limit": 2}, [1212, 12121])])
def test_a_graph_runs_whole_when_only_some_of_it_is_kept(options, kept, tmp_path):
    gpu = GraphGpu(tmp_path, **options)
    executable = gpu.instantiate(gpu.graph(gpu.step(1), gpu.step(2)))
    for _ in range(4):
        gpu.launch_graph(executable)
    assert (results(gpu), gpu.data[0]) == (kept, 12121212)


def test_changes_to_an_executable_are_followed_and_its_copies_end_with_it(tmp_path):
    gpu = GraphGpu(tmp_path)
    first, second = gpu.step(1), gpu.step(2)
    executable, newer = gpu.instantiate(gpu.graph(first, second)), gpu.graph(gpu.step(7), gpu.step(8))
    changed = create_string_buffer(gpu.parameters(5))
    gpu.report("cuGraphExecKernelNodeSetParams_v2", struct.pack("<3Q", executable, first, addressof(changed)))
    for is_enabled in (0, 1):
        gpu.report("cuGraphNodeSetEnabled", struct.pack("<3Q", executable, second, is_enabled))
        gpu.launch_graph(executable)
    gpu.report("cuGraphExecUpdate_v2", struct.pack("<2Q", executable, newer))
    gpu.launch_graph(executable)
    assert results(gpu) == [5, 55, 552, 5527, 55278]
    gpu.report("cuGraphExecDestroy", struct.pack("<Q", executable))
    assert sum(isinstance(each, list | dict) for each in gpu.objects.values()) == 3  # the program's own


@pytest.mark.parametrize("words", ["nodes that allocate", "does not let the recorder", "cannot follow"])
def test_a_graph_that_cannot_be_taken_apart_runs_once_as_it_is(words, tmp_path):
    gpu = GraphGpu(tmp_path)
    gpu.heeds_changed_parameters = "let" not in words
    executable = gpu.instantiate(gpu.graph(gpu.step(1), gpu.node(CONDITIONAL if "nodes" in words else EMPTY)))
    if "follow" in words:
        gpu.report("cuGraphExecNodeSetParams", struct.pack("<3Q", executable, 404, 0))
    gpu.launch_graph(executable)
    assert gpu.data[0] == 1
    with pytest.raises(rrlab.Error, match=f"1 launch of a CUDA graph. .*{words}"):
        rrlab.open_capture(tmp_path)
