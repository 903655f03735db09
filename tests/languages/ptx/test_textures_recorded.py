"""Texture and surface instructions against what cards gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.model.images import ARRAY_FORMATS
from rrlab.numerics.sampler import Sampler
from tests.support.image_kernels import image_launch, operands_of, results
from tests.support.recordings import capture_path

_DATA = Path(__file__).parents[2] / "data"
_H100 = np.load(_DATA / "textures.npz")
_H100_CASES = json.loads(str(_H100["index"]))
_RECORDINGS = {name: dict(np.load(_DATA / f"{name}.npz")) for name in ("images", "volumes")}
_CASES = [case | {"file": name} for name, each in _RECORDINGS.items() for case in json.loads(str(each["index"]))]
_STATEMENTS = {
    "tex": "tex.2d.v4.f32.f32 {a,b,c,d}, [h, {x,y}]",
    "tex.level": "tex.level.2d.v4.f32.f32 {a,b,c,d}, [h, {x,y}], 0f00000000",
    "tex.f16": "tex.2d.v4.f16.f32 {ha,hb,hc,hd}, [h, {x,y}]",
    "tex.s32": "cvt.rzi.s32.f32 x, x; cvt.rzi.s32.f32 y, y; tex.2d.v4.f32.s32 {a,b,c,d}, [h, {x,y}]",
    "tld4": "tld4.r.2d.v4.f32.f32 {a,b,c,d}, [h, {x,y}]",
}


def _replay(statement, image, operands):
    return rrlab.replay(image_launch(statement, image, operands), numerics="sm_90", threads=1, progress=False)


@pytest.mark.parametrize("frame", [1, 2, 3])
def test_a_temporal_filter_gives_the_cards_bytes(frame):
    launch = rrlab.open_capture(capture_path("temporal_filter")).launch(frame=frame)
    run = rrlab.replay(launch, numerics="sm_90")
    assert list(run.surfaces) == [64, 72, 80]
    for offset, surface in run.surfaces.items():
        assert surface.tobytes() == launch.recorded.surfaces[offset].tobytes()
    assert run.buffers[0].tobytes() == launch.recorded.buffers[0].tobytes()


@pytest.mark.parametrize("name", [name for name, case in _H100_CASES.items() if case["op"] != "sust.p"])
def test_a_read_gives_the_h100s_bits(name):
    case, (x, y) = _H100_CASES[name], _H100[f"{name}/coords"].T
    sampler = Sampler(
        (case["address"],) * 2,
        ("point", "linear")[case["linear"]],
        bool(case["normalized"]),
        border=tuple(case["border"]),
    )
    texture = rrlab.Texture(_H100[f"{name}/texels"], sampler, format=case["format"])
    run = _replay(_STATEMENTS[case["op"]], texture, operands_of(x=x, y=y))
    np.testing.assert_array_equal(results(run)[: len(x)], _H100[f"{name}/out"])


@pytest.mark.parametrize("name", [name for name, case in _H100_CASES.items() if case["op"] == "sust.p"])
def test_a_formatted_store_gives_the_h100s_bits(name):
    values, stored = _H100[f"{name}/values"].view(np.uint32), _H100[f"{name}/out"]
    surface = rrlab.Surface(np.zeros_like(stored), format=_H100_CASES[name]["format"])
    run = _replay("sust.p.2d.b32.trap [h, {x,y}], {a}", surface, operands_of(x=np.arange(len(values)), a=values))
    assert run.surfaces[0].tobytes() == stored.tobytes()


@pytest.mark.parametrize("case", _CASES, ids=lambda case: f"{case['statement'][:32]}-{case['code']}")
def test_a_statement_does_what_it_does_on_a_card(case):
    def part(name, dtype=np.uint32):
        return _RECORDINGS[case["file"]]["data"][slice(*case[name])].copy().view(dtype)

    texels, name = part("texels", case["dtype"]).reshape(case["shape"]), ARRAY_FORMATS[case["code"]].name
    geometry = "linear" if case.get("is_linear") else case.get("geometry", "2d")
    texels = texels.squeeze(-3) if geometry in ("a1d", "linear") else texels
    image = rrlab.Surface(texels, format=name, geometry=geometry)
    if fields := case.get("sampler"):
        sampler = Sampler(**fields | {"address": tuple(fields["address"]), "border": tuple(fields["border"])})
        image = rrlab.Texture(texels, sampler, format=name, geometry=geometry)
    if "failure" in case:
        with pytest.raises(rrlab.Error, match="A card faults too"):
            _replay(case["statement"], image, part("in").reshape(-1, 8))
        return
    run = _replay(case["statement"], image, part("in").reshape(-1, 8))
    np.testing.assert_array_equal(results(run).ravel(), part("out"))
    assert run.surfaces.get(0, texels).tobytes() == part("after", np.uint8).tobytes()
