"""The sample, the lines and the summaries of d4r's scripts."""

import numpy as np
import pytest

import rrlab
from rrlab.dlss.scripts import sample_blocks
from tests.support.layers import layer_launch
from tests.support.ports import edited, metrics, stand_in, stored_list

M_METRICS = "elements max_abs max_rel rms psnr_db identical max_fp8_steps"
SIZE = (44, 30)
EVERY_BLOCK = [(x, y) for x in range(6) for y in range(4)]
EDGES = [(0, 0), (0, 2), (0, 3), (3, 0), (3, 3), (5, 0), (5, 2), (5, 3)]
COVERAGES = pytest.mark.parametrize(("sample", "blocks"), [(None, EVERY_BLOCK), (1, EDGES)])


def lists(name, variant, blocks):
    """A launch, another variant as its port, and the stored lists of the model and of that."""
    launch = layer_launch(name, size=SIZE)
    model, port = rrlab.reference(launch), rrlab.reference(launch, variant)
    return launch, port, *(stored_list(side, model.launch.regions, blocks) for side in (model, port))


def test_the_sample_is_that_of_the_scripts():
    assert " ".join(f"{x},{y}" for x, y, _ in sample_blocks((61, 37, 1), 12)) == (
        "0,0 0,18 0,36 8,36 16,7 30,0 30,36 31,28 54,4 60,0 60,18 60,36"
    )
    assert len(sample_blocks((3, 2, 1), 12)) == 6


@COVERAGES
def test_k_against_the_model(sample, blocks):
    launch, port, expected, actual = lists("k-enc2", "legacy", blocks)
    figures = f"K_REPLAY_REFERENCE kernel=enc2 {metrics(expected, actual, 'elements max_abs max_rel rms psnr_db')}"
    limit = f"{0.005 * np.abs(expected).max():.9g}"
    assert rrlab.validate(launch, port, sample=sample, real_capture=True).lines() == [
        figures,
        f"K_REPLAY_LIMIT windows={len(blocks)} max_abs_limit={limit} min_psnr_db=60 real_capture=1",
        "PASS K_REPLAY_REFERENCE kernel=enc2 nan_inf=0",
    ]
    *lines, failure = rrlab.validate(launch, port, sample=sample).lines()
    assert lines == [figures, f"K_REPLAY_LIMIT windows={len(blocks)} max_abs_limit=0.001 min_psnr_db=60 real_capture=0"]
    at = np.abs(actual - expected).argmax()
    assert failure.startswith("FAIL K_REPLAY ")
    assert failure.endswith(f"index={at} expected={expected[at]:.9g} actual={actual[at]:.9g}")


@COVERAGES
def test_m_against_the_model(sample, blocks):
    launch, port, expected, actual = lists("m-enc2", "noclamp", blocks)
    figures, failure = rrlab.validate(launch, port, sample=sample).lines()
    assert figures == f"M_REPLAY_REFERENCE kernel=enc2 {metrics(expected, actual, M_METRICS)}"
    assert failure.startswith("FAIL M_REPLAY ")
    assert rrlab.validate(launch, port, sample=sample, variant="noclamp", architecture="gfx1201").lines() == [
        f"M_REPLAY_REFERENCE kernel=enc2 {metrics(actual, actual, M_METRICS)}",
        f"PASS M_REPLAY_REFERENCE kernel=enc2 blocks={len(blocks)} architecture=gfx1201 nan_inf=0",
    ]


@pytest.mark.parametrize(("sample", "checked"), [(None, 12), (12, 2)])
@pytest.mark.parametrize(
    ("name", "word", "names"),
    [("k_enc2", "window", "max_abs max_rel rms peak psnr_db"), ("m_enc1", "block", M_METRICS)],
)
def test_three_ways(name, word, names, sample, checked):
    launch, correct = stand_in(name)
    port = edited(correct, "output", (9, 17, 3), lambda bits: bits ^ 1)
    variant, layer = "vendor" if name == "k_enc2" else None, f"layer={name[2:]}"
    wanted = []
    for x, y in ((2, 1), (0, 0)):
        expected, actual = (stored_list(side, correct.launch.regions, [(x, y)]) for side in (correct, port))
        wanted += [
            f"PTX_REFERENCE {layer} {word}={x},{y} statements={rrlab.replay(launch, blocks=[(x, y)]).statements}",
            f"PTX_VS_NATIVE {metrics(expected, actual, names)}",
            f"PTX_VS_NUMPY {metrics(expected, expected, names)}",
        ]
    wanted.append(f"PASS {name[0].upper()}_PTX_REFERENCE {layer} {word}s={checked} nan_inf=0")
    assert rrlab.validate(launch, port, variant=variant, real_capture=True, sample=sample).lines() == wanted


def psnr(expected, actual):
    return 10 * np.log10(np.abs(expected).max() ** 2 / np.mean((actual - expected) ** 2))


def test_the_statistics_of_k():
    launch, port, expected, actual = lists("k-enc2", "legacy", EDGES)
    ulps = np.abs(actual - expected) / np.spacing(np.maximum(np.abs(expected), 2**-10).astype(np.float16))
    assert rrlab.validate(launch, port, sample=1).statistics() == pytest.approx(
        {
            "equal_bits": np.mean(expected.view(np.uint64) == actual.view(np.uint64)),
            "within_1_ulp": np.mean(ulps <= 1),
            "within_4_ulp": np.mean(ulps <= 4),
            "max_ulp": ulps.max(),
            "mean_ulp": ulps.mean(),
            "finite": 1,
            "psnr_db": psnr(expected, actual),
        }
    )


def test_the_statistics_of_m_leave_out_nans():
    launch, _, expected, _ = lists("m-enc1", "clamp", EVERY_BLOCK)
    model = rrlab.reference(launch)
    port = edited(model, "output", np.s_[0, 0, :2], lambda bits: (0x7F, bits[1] ^ 2))
    actual = stored_list(port, model.launch.regions, EVERY_BLOCK)
    share = 1 - 2 / len(expected)
    assert rrlab.validate(launch, port).statistics() == pytest.approx(
        {"equal_values": share, "within_1_step": share, "max_steps": 2, "psnr_db": psnr(expected[1:], actual[1:])},
        rel=1e-9,
    )
