"""The workbench's views, driven through their traits."""

from dataclasses import replace

import numpy as np
import pytest

import rrlab
from rrlab import Region, widgets
from rrlab.model.defaults import Defaults
from tests.support.kernels import launch_of
from tests.support.results import computed, make_launch, recording, shares
from tests.support.stepped import PTX, flip_launch


@pytest.fixture(scope="module")
def capture():
    return rrlab.example_capture("k_enc2")


@pytest.fixture
def bench(capture):
    port = rrlab.example_port("k_enc2")
    dumps = {(2, 1): np.load(port / "stages-2-1.npz")}
    return rrlab.explore(capture, "replay ideal", port, variant="vendor", dumps=dumps)


def planted(shape, blocks, faults, **layout):
    """Element i in memory holds i, and the blocks own equal shares. `faults` has the port's values by position."""
    right = np.arange(np.prod(shape), dtype=np.float32)
    wrong = right.copy()
    wrong[list(faults)] = list(faults.values())
    region = Region("out", 0, "f32", shape, **layout)
    launch = make_launch(np.zeros_like(right), grid=(blocks, 1, 1), regions=[region])
    run = computed(launch, right, wrote={0: shares(right.nbytes // blocks, blocks)})
    return rrlab.compare(run, recording(launch, wrong))


def test_the_map_carries_figures_only_for_blocks_that_differ():
    (layer,) = widgets.ErrorMap(planted((64,), 4, {17: 20, 63: np.nan}))._layers
    assert list(layer["states"]) == [2, 3, 2, 4]
    assert np.frombuffer(layer["figures"]["max_abs"], "<f4").tolist() == [3, np.inf]


def test_a_block_is_laid_out_by_index_whatever_its_order_in_memory():
    detail = widgets.BlockDetail(planted((3, 4), 2, {7: 9}, planes=2))
    assert (detail.block, detail.values.channel.values.tolist()) == ((1, 0, 0), [2, 3])
    assert detail.values.expected.values.tolist() == [[6, 7], [8, 9], [10, 11]]
    assert detail.values.difference.values.tolist() == [[0, 2], [0, 0], [0, 0]]
    with pytest.raises(rrlab.Error, match=r"belongs to \(0, 0, 0\)"):
        detail.element = (0, 0)


def test_a_huge_block_shows_the_part_around_the_fault_or_the_picked_element():
    detail = widgets.BlockDetail(planted((1 << 20,), 1, {900_000: 0}))
    assert detail.values.flat.values[detail.values.differs.values].tolist() == [900_000]
    assert detail.values.flat.size < 20_000
    detail.element = (5,)
    assert 5 in detail.values.flat


def test_tiles_stand_in_for_blocks():
    right = np.zeros((16, 16), np.float32)
    launch = make_launch(right, right, regions=[Region("a", 0, "f32", (16, 16)), Region("b", 8, "f32", (16, 16))])
    wrong = np.eye(16, k=-15, dtype=np.float32)
    diff = rrlab.compare(recording(launch, right, right), recording(launch, right, wrong))
    detail = widgets.BlockDetail(diff)
    assert (detail.block, detail.output, int(detail.values.differs.sum())) == ("b[8:16, 0:8]", "b", 1)
    assert widgets.ErrorMap(diff, block=detail.block).block == detail.block
    detail.output = "a"
    assert detail.values.flat.size == 0


def test_exposure_and_channels():
    viewer = widgets.ImageViewer(np.array([[[4, 0, 2], [np.nan, 0, 0], [-4, 0, 0]]]))
    assert (viewer.channel, viewer.exposure) == ("rgb", -2)
    assert viewer.pixels[0, :, :3].tolist() == [[255, 0, 186], [213, 94, 0], [0, 0, 0]]
    viewer.channel, viewer.exposure = 2, -1
    assert viewer.pixels[0, :, 0].tolist() == [255, 0, 0]


def test_one_bad_pixel_survives_shrinking_and_a_click_finds_it():
    values = np.zeros((10, 3000), np.float32)
    values[5, 2000] = -1
    viewer = widgets.ImageViewer(values)
    assert np.argwhere(viewer.pixels[..., 2]).tolist() == [[1, 666]]
    viewer.set_state({"_commands": [[1, "click", 3, 1998, 3]]})
    assert viewer.pixel == (5, 2000)


def test_normalised_textures_show_as_fractions():
    launch = rrlab.example_capture("temporal_filter").launches[0]
    viewer = widgets.ImageViewer(launch, "texture 48")
    np.testing.assert_allclose(viewer.values, launch.images[48].read() / 255, rtol=1e-6)


def test_a_pixel_reads_exactly_where_a_float32_would_round():
    values = np.array([[2**24 + 1, 7]], np.uint32)
    launch = make_launch(values, regions=[Region("ids", 0, "u32", (1, 2), dims=("y", "x"))])
    assert widgets.ImageViewer(launch, pixel=(0, 0))._readout == "ids[0, 0]: 16777217 (0x01000001)"


def test_a_surface_shows_before_and_after_the_launch():
    launch = rrlab.example_capture("temporal_filter").launches[0]
    viewer = widgets.ImageViewer([launch, launch.recorded], "surface 72")
    assert "after the launch" in viewer._frame["caption"]
    assert viewer.values.any()
    viewer.image = "surface 72: before"
    assert "before the launch, assumed to be zeros" in viewer._frame["caption"]
    assert not viewer.values.any()


def test_a_texel_is_explained_by_its_index_and_in_its_format():
    launch = rrlab.example_capture("temporal_filter").launches[0]
    code = int(launch.recorded.surfaces[72][17, 26, 2])
    found = rrlab.why(launch, "surface 72", (17, 26, 2))
    texel, stored = found.chain[:2]
    assert (texel.where, texel.value, texel.fraction) == ("surface 72[17, 26, 2]", code, code / 255)
    assert found.debugger.register(stored.register).dtype == np.float32  # though PTX declares it as bits


@pytest.mark.parametrize(("stage", "index"), [("Q", (1, 38, 19)), ("y", (38, 38)), ("row_sums", (1, 38))])
def test_an_element_of_a_stage_leads_to_a_step_that_makes_it(stage, index):
    bench = rrlab.explore(rrlab.example_capture("m_enc1"), variant="clamp")
    bench.blocks.block = (1, 1)
    bench.stages.stage = stage
    bench.stages.element = index
    debugger, values = bench.debugger, bench.stages.stages[stage]
    debugger.forward()
    made = [debugger.register(name, values.attrs["format"]).values[bench.stepper.thread] for name in debugger.changed()]
    assert values.values[index] in np.ravel(made).astype(np.float32)


def test_a_wrong_element_leads_to_the_store_of_its_bytes(bench):
    (worst,) = bench.diff.differences(limit=1)
    assert bench.map.block == (2, 1, 0)
    bench.detail.element = worst.index
    placement = bench.launch.regions[worst.output].place(bench.launch)

    def stored():
        return bench.debugger.memory(placement.allocation, "f16", int(placement.offsets(worst.index)), 1).item()

    assert stored() != worst.expected
    bench.stepper.step += 1
    assert stored() == worst.expected


def test_the_views_follow_the_block(bench):
    assert bench.stages.stage == "probabilities"
    for number, view in enumerate((bench.map, bench.blocks, bench.detail)):
        view.block = (number, 2)
        views = bench.map, bench.blocks, bench.detail, bench.stages, bench.debugger
        assert {each.block for each in views} == {(number, 2, 0)}
    assert bench.stages.comparison is None


def test_other_sides(bench):
    bench.sides.actual = "reference ideal"
    assert bench.diff.identical
    bench.sides.actual = bench.launch.recorded
    assert not bench.diff.identical
    bench.sides.actual = rrlab.example_port("m_enc1")
    assert bench.map is None
    assert "not a complete result" in bench.sides._error


def test_a_result_chooses_its_launch_and_gives_way_in_another():
    capture = rrlab.example_capture("temporal_filter")
    bench = rrlab.explore(capture, actual=rrlab.replay(capture.launches[2], numerics="ideal"))
    assert (bench.launches.frame, bench.diff.identical) == (3, False)
    bench.launches.frame = 1
    assert (bench.sides.actual, bench.diff.identical) == ("replay", True)


def test_every_view_leaves_a_picture_without_paths_or_ptx(bench):
    views = bench, bench.launches, bench.sides, bench.blocks, bench.map, bench.detail, bench.images, bench.stages
    for view in views:
        data = view._repr_mimebundle_()
        data = data if isinstance(data, dict) else data[0]
        assert data.keys() & {"image/png", "text/html"}
        assert "data.example" not in str(data)
        assert "st.global" not in str(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actual": "replay idael"}, "Did you mean replay ideal"),
        ({"actual": 3}, "A side is"),
        ({"kernel": "nothing"}, "No kernel's name"),
        ({"frame": 2}, "no frame 2"),
        ({"dumps": {"norm": 0}}, "by block"),
        ({"atol": -1}, "atol"),
    ],
)
def test_bad_arguments_are_refused(capture, options, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.explore(capture, **options)


def test_without_ptx_only_the_stepper_is_lacking(capture):
    launch = replace(capture.launches[0], defaults=Defaults())
    bench = rrlab.explore(launch, "reference ideal", rrlab.example_port("k_enc2"), variant="vendor")
    bench.detail.element = bench.diff.differences(limit=1)[0].index
    assert (bench.stages.block, bench.explanation) == ((2, 1, 0), None)
    assert "PTX" in bench._note


def test_arrays_can_be_a_side_and_sources_reach_the_stepper(tmp_path):
    (tmp_path / "flip.cu").write_text("\n" * 8 + "out[t] = 1 / y;")
    launch = flip_launch()
    wanted = rrlab.replay(launch).view("arg1").values.copy()
    wanted[7] = 5
    bench = rrlab.explore(launch, {"arg1": wanted}, sources=tmp_path)
    assert [each.index for each in bench.diff.differences()] == [(7,)]
    bench.detail.element = (7,)
    assert (bench.explanation.thread, bench.debugger.source.text) == (7, "out[t] = 1 / y;")
    assert "gives the actual value" in bench.stepper._landmark["text"]


def test_a_result_against_itself_is_not_called_identical():
    assert "identical" not in repr(rrlab.explore(flip_launch()))


def test_another_capture_can_be_a_side(tmp_path):
    for name, factor in (("good", 1), ("bad", 2)):
        launch = rrlab.Launch.from_arrays(PTX, "flip", [np.full(64, 4, np.float32), np.zeros(64, np.float32)], 1, 64)
        run = rrlab.replay(launch)
        out = run.view("arg1").values.copy()
        out[9] *= factor
        launch.save(tmp_path / name, recorded=run.replace({"arg1": out}))
    good, bad = (rrlab.open_capture(tmp_path / name) for name in ("good", "bad"))
    bench = rrlab.explore(bad, good)
    assert [(each.output, each.index) for each in bench.diff.differences()] == [("arg1", (9,))]
    bench.detail.element = (9,)
    assert "gives the expected value" in bench.stepper._landmark["text"]


def test_a_kernel_that_faults_can_still_be_stepped():
    bench = rrlab.explore(launch_of("ld.global.u32 %r0, [%in+4096];", grid=3))
    assert bench.map is None
    bench.blocks.block = (2,)
    bench.set_state({"_commands": [[1, "open_block"]]})
    assert bench.stepper.debugger.block == (2, 0, 0)
    assert "ld.global" in bench.debugger.error
    bench.blocks.block = (1,)
    assert bench.debugger.block == (1, 0, 0)
