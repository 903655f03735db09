"""The error map, judged by the pixels that it draws."""

import math

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import rrlab
from rrlab import Region, compare, error_map
from tests.support.results import computed, make_launch, recording, shares


def comparison(grid, errors, ran=None, name="out"):
    """Each block writes one element, and those in `errors` are off by that much."""
    count = math.prod(grid)
    right = np.ones(count, np.float32)
    launch = make_launch(np.zeros_like(right), grid=grid, regions=[Region(name, 0, "f32", count)])
    spoilt = right.copy()
    spoilt[list(errors)] += list(errors.values())
    run = computed(launch, right, wrote={0: shares(4, ran or count)}, blocks=ran)
    return compare(run, recording(launch, spoilt))


def pixels_at(figure, *points, panel=0):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    picture = np.asarray(canvas.buffer_rgba())[::-1, :, :3].astype(int)
    return [picture[int(y), int(x)] for x, y in figure.axes[panel].transData.transform(points)]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(("metric", "scale"), [("max_abs", "linear"), ("max_steps", "log"), ("psnr", "linear")])
def test_worse_is_darker_and_nan_stands_apart(metric, scale):
    figure = error_map(comparison((3, 2, 1), {1: 0.1, 2: 0.5, 3: np.nan}, ran=[0, 1, 2, 3, 4]), metric, scale=scale)
    equal, slight, grave, nan = pixels_at(figure, (0, 0), (1, 0), (2, 0), (0.3, 1))
    assert equal.sum() > slight.sum() > grave.sum()
    assert (slight.argmax(), grave.argmax(), nan.argmax()) == (2, 2, 0)
    assert legend(figure) == ["identical", "NaN or infinity", "not run", "worst: (0, 1, 0)"]


def test_a_block_that_differs_never_looks_identical():
    figure = error_map(comparison((2, 1, 1), {1: 0.5}), "missing")
    equal, other = pixels_at(figure, (0, 0), (1, 0))
    assert np.abs(equal - other).max() > 100
    assert "differs, but not in missing" in legend(figure)


def test_one_bad_block_in_a_million_is_drawn():
    figure = error_map(comparison((1000, 1000, 1), {301_701: 1}))
    assert pixels_at(figure, (701.5, 301.5))[0].sum() < 300


def test_a_long_line_is_wrapped():
    figure = error_map(comparison((333, 1, 1), {247: 1}))
    assert pixels_at(figure, (7, 12))[0].sum() < 300


def test_a_deep_grid_shows_its_worst_planes():
    figure = error_map(comparison((2, 2, 40), {4 * 33 + 1: 1}))
    assert figure.axes[11].get_title() == "z = 33"
    assert "worst 12 of 40" in figure.get_suptitle()
    assert pixels_at(figure, (1, 0), panel=11)[0].sum() < 300


def test_tiles_are_drawn_and_called_tiles():
    spoilt = np.zeros((24, 40))
    spoilt[20, 9] = 1
    figure = error_map(compare(np.zeros_like(spoilt), spoilt))
    assert "Tiles: not blocks" in figure.get_suptitle()
    assert pixels_at(figure, (1, 2))[0].sum() < 300


def test_a_name_is_not_read_as_a_formula():
    name = r"$\nonsense{$"
    figure = error_map(comparison((2, 1, 1), {0: 1}, name=name), output=name)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.get_suptitle().startswith(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "maxabs"}, "Did you mean max_abs"),
        ({"scale": "ln"}, "scale must be"),
        ({"output": "x"}, "no output"),
    ],
)
def test_unknown_choices_are_refused(options, message):
    with pytest.raises(rrlab.Error, match=message):
        error_map(comparison((1, 1, 1), {}), **options)
