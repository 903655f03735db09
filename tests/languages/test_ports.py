"""A rewritten kernel on the memory of a launch."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.support.kernels import HEADER, launch_of

PORTS = Path(__file__).parents[1] / "data" / "ports"
BLUR = json.loads((PORTS / "index.json").read_text(encoding="utf-8"))["blur"]
BODY = "mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %r0, 4, %rd0; st.global.u32 [%rd0], %r0;"


@pytest.fixture
def launch():
    return rrlab.open_capture(PORTS / "blur" / "capture").launches[0]


def blur_port(launch, version):
    return rrlab.open_port(
        launch, PORTS / "blur" / "ptx" / version / "port.ptx", grid=BLUR["grid"], block=BLUR["block"]
    )


def kernel(name, more="", directive="", body=BODY):
    parameters = f".param .u64 in, .param .u64 out{more}"
    return f".entry {name}({parameters}) {directive} {{ .reg .b32 %r0; .reg .b64 %rd0; {body} }}\n"


def test_a_good_port_gives_the_cards_bytes_with_other_threads(launch):
    port = blur_port(launch, "good")
    assert (port.grid, port.block) == ((4, 3, 1), (8, 8, 1)) != (launch.grid, launch.block)
    assert rrlab.compare(launch.recorded, rrlab.replay(port)).identical
    assert rrlab.compare(port.recorded, rrlab.replay(pickle.loads(pickle.dumps(port)))).identical
    with ThreadPoolExecutor(2) as pool:
        assert rrlab.compare(launch.recorded, rrlab.replay(port, executor=pool)).identical
    assert rrlab.check(port).passed


@pytest.mark.parametrize("bug", BLUR["bugs"]["ptx"])
def test_a_faulty_port_differs(launch, bug):
    assert rrlab.compare(launch.recorded, rrlab.replay(blur_port(launch, bug))).status == "failed"


def test_the_debugger_steps_the_ports_own_blocks_and_lines(launch):
    port = blur_port(launch, "good")
    output = next(name for name, region in port.regions.items() if region.argument == 16)
    explanation = rrlab.why(port, output, (9, 17), sources=PORTS / "blur" / "ptx" / "good")
    assert (explanation.block, explanation.thread) == ((2, 1, 0), 9)
    assert explanation.chain[0].source.text == "result[y * width + x] = sum * gain;"
    assert rrlab.debug(port, (3, 2)).threads == 64


def test_the_kernel_is_the_one_of_that_name_or_the_only_one():
    launch = launch_of("")
    assert rrlab.open_port(launch, HEADER + kernel("other") + kernel("k")).kernel == "k"
    assert rrlab.open_port(launch, HEADER + kernel("other")).kernel == "other"
    two = HEADER + kernel("first") + kernel("second")
    assert rrlab.open_port(launch, two, kernel="second").kernel == "second"
    with pytest.raises(rrlab.Error, match=r"first, second\. Choose"):
        rrlab.open_port(launch, two)


def test_a_required_block_and_parameters_that_are_never_read_as_triton_has_them():
    port = rrlab.open_port(launch_of(""), HEADER + kernel("t", ", .param .u64 scratch", ".reqntid 16"))
    np.testing.assert_array_equal(rrlab.replay(port).buffers[1].view(np.uint32), [*range(16), *[0] * 16])


def test_a_parameter_that_the_launch_lacks_is_refused():
    text = HEADER + kernel("t", ", .param .u32 n", body=f"ld.param.u32 %r0, [n]; {BODY}")
    with pytest.raises(rrlab.Error, match="has 16 bytes of arguments, and the kernel takes 20"):
        rrlab.replay(rrlab.open_port(launch_of(""), text))
