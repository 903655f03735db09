"""Which memory is kept, on a stand-in for the driver."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rrlab
from rrlab.model.descriptors import ADDRESS, EncodedMap, tiled_fields
from tests.devices.recorder.test_recording import ADD, assert_replays, launch_add
from tests.support.fake_gpu import FakeGpu

MIB = 1 << 20


def add_at(gpu, base, offset, displacement=0):
    """Launches a kernel that is given base + offset, and adds 1 to 32 words at a displacement from there."""
    kernel = gpu.load(ADD.replace("[p]", f"[p+{displacement}]").encode(), "add", [8])
    words = gpu.memory[base][offset + displacement :][:128].view(np.uint32)
    gpu.launch(kernel, [np.uint64(base + offset)], 32, lambda: np.add(words, 1, out=words))
    return rrlab.open_capture(gpu.folder).launches[-1]


def use_pytorch(monkeypatch, *blocks):
    """Each block is its address, its size and the bytes that were asked for."""
    listed = [
        {"address": address, "size": size, "requested_size": used or 4, "state": "active" if used else "inactive"}
        for address, size, used in blocks
    ]
    cuda = SimpleNamespace(is_initialized=lambda: True, memory_snapshot=lambda: [{"blocks": listed}])
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, Tensor=type("Tensor", (), {})))


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_a_pointer_one_past_the_end_keeps_its_allocation(has_neighbour, tmp_path):
    gpu = FakeGpu(tmp_path)
    base = gpu.allocate(np.arange(128, dtype=np.uint32))
    if has_neighbour:
        gpu.allocate(np.zeros(8, np.uint32), base + 512)
    launch = add_at(gpu, base, 512, -128)
    assert launch.pointers[0] == (0, 0 if has_neighbour else 512)
    assert_replays(launch)


def test_of_an_allocation_past_the_limit_a_part_is_kept_and_nothing_is_judged_beyond_it(tmp_path):
    gpu = FakeGpu(tmp_path / "capture", max_bytes=64 * MIB)
    base = gpu.allocate(np.zeros(256 * MIB, np.uint8))
    near = add_at(gpu, base, 100 * MIB, 4096)
    assert [(each.is_part, each.size // MIB) for each in near.allocations.values()] == [(True, 16)]
    assert_replays(near)
    assert rrlab.compare(near, rrlab.open_capture(near.save(tmp_path / "copy")).launches[0]).outcome == "not compared"
    with pytest.raises(rrlab.Error, match="only a part of an allocation"):
        rrlab.replay(add_at(gpu, base, 100 * MIB, 20 * MIB))


@pytest.mark.parametrize(("size", "kept"), [(2 * MIB, 2 * MIB), (3 << 30, 512)])
def test_a_large_segment_of_pytorch_is_cut_to_the_tensor(size, kept, tmp_path, monkeypatch):
    gpu = FakeGpu(tmp_path)
    base = gpu.allocate(np.zeros(size, np.uint8))
    use_pytorch(monkeypatch, (base, MIB, MIB), (base + MIB, 512, 200), (base + MIB + 512, size - MIB - 512, 0))
    launch = add_at(gpu, base, MIB + 64)
    assert [(each.size, each.is_part) for each in launch.allocations.values()] == [(kept, False)]
    assert_replays(launch)


def test_a_kernel_without_ptx_keeps_only_its_tensors_and_no_free_memory(tmp_path, monkeypatch):
    gpu = FakeGpu(tmp_path, machine_code=True)
    base = gpu.allocate(np.zeros(2 * MIB, np.uint8))
    use_pytorch(monkeypatch, (base, 512, 200), (base + 512, 512, 40), (base + 1024, 2 * MIB - 1024, 0))
    gpu.launch(gpu.load(b"", "k", [8] * 3), np.uint64([base + 8, base + 552, base + 4096]), 1)
    (launch,) = rrlab.open_capture(tmp_path).launches
    assert [each.size for each in launch.allocations.values()] == [200, 40]
    assert dict(launch.pointers) == {0: (0, 8), 8: (1, 40)}


@pytest.mark.parametrize("is_stored", [False, True])
def test_all_that_a_tensor_map_describes_is_kept_of_a_large_allocation(is_stored, tmp_path):
    gpu = FakeGpu(tmp_path, max_bytes=128 * MIB, machine_code=True)
    start = gpu.allocate(np.zeros(256 * MIB, np.uint8), 0x1000_0000_0000) + 100 * MIB  # far from the map
    fields = tiled_fields(np.empty((24 << 10, 1024), np.uint8), (8, 64), None, 0, "zero", tf32=False)
    encoded = np.frombuffer(bytes(EncodedMap.holding(fields | {ADDRESS: start})), np.uint8)
    argument = np.uint64(gpu.allocate(encoded)) if is_stored else encoded
    gpu.launch(gpu.load(b"", "k", [argument.nbytes]), [argument], 1)
    (launch,) = rrlab.open_capture(tmp_path).launches
    assert [each.base + each.size - start for each in launch.allocations.values() if each.is_part] == [24 * MIB]
    assert [each.shape for each in launch.regions.values()] == [(24 << 10, 1024)]


def test_the_cluster_of_a_launch_is_kept(tmp_path):
    gpu = FakeGpu(tmp_path)
    launch_add(gpu, gpu.load(ADD.encode(), "add", [8]), gpu.allocate(np.zeros(32, np.uint32)), cluster=(2, 1, 2))
    assert rrlab.open_capture(tmp_path).launches[0].cluster == (2, 1, 2)
