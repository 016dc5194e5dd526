import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.ops import augment
from darknetpy.ops.match import match_truths
from darknetpy.ops.runtime import native

sides = st.integers(1, 40)
seeds = st.integers(0, 2**32 - 1)
rectangles = st.tuples(st.integers(-30, 30), st.integers(-30, 30), sides, sides)


def random_truths(rng, count):
    boxes = rng.uniform([-0.1, -0.1, 0, 0], [1.1, 1.1, 0.7, 0.7], (count, 4))
    return np.column_stack([boxes, rng.integers(0, 2, count)]).astype(np.float32)


def test_cut_window_equals_opencv_but_for_rounding(instruction_set):
    @given(seeds, sides, sides, st.sampled_from([1, 3]), rectangles, sides, sides, st.booleans())
    def check(seed, height, width, channels, window, across, down, mirror):
        rng = np.random.default_rng(seed)
        image = rng.integers(0, 256, (height, width, channels), np.uint8)
        left, top = int(rng.integers(across)), int(rng.integers(down))
        part = left, top, int(rng.integers(across - left)) + 1, int(rng.integers(down - top)) + 1
        arguments = image, window, (9, 130, 250, 0), across, down, mirror, part
        ours, twins = augment.cut_window(*arguments), augment.cut_window.twin(*arguments)
        assert ours.shape == twins.shape == (part[3], part[2], channels)
        assert np.abs(ours.astype(int) - twins).max() <= 1

    check()


def test_an_untouched_window_is_the_image(kernels):
    image = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    whole = (0, 0, 9, 7)
    assert (augment.cut_window(image, whole, (0,) * 4, 9, 7, False, whole) == image).all()


@given(seeds, sides, sides)
def test_map_levels(seed, height, width):
    rng = np.random.default_rng(seed)
    image, tables = (rng.integers(0, 256, s, np.uint8) for s in [(height, width, 3), (3, 256)])
    wanted = tables[np.arange(3), image]
    for function in (augment.map_levels, augment.map_levels.twin):
        function(mapped := image.copy(), tables)
        assert (mapped == wanted).all()


@given(seeds, st.integers(0, 12), rectangles, st.booleans())
def test_window_truths(seed, count, window, mirror):
    arguments = random_truths(np.random.default_rng(seed), count), 37, 29, window, mirror, 64, 48
    wanted = augment.window_truths.twin(*arguments)
    np.testing.assert_allclose(augment.window_truths(*arguments), wanted, atol=1e-6)


@given(seeds, st.integers(0, 12), st.integers(-40, 40), st.integers(-40, 40), st.booleans())
def test_tile_truths(seed, count, right, down, bounded):
    truths = random_truths(np.random.default_rng(seed), count)
    arguments = truths, right, down, (20, 0, 44, 30) if bounded else None, 64, 48
    wanted = augment.tile_truths.twin(*arguments)
    np.testing.assert_allclose(augment.tile_truths(*arguments), wanted, atol=1e-6)


@given(seeds, st.integers(0, 30), st.integers(0, 30), st.sampled_from([0.0, 0.1, 0.5]))
def test_match_truths(seed, found, wanted, limit):
    rng = np.random.default_rng(seed)
    arguments = random_truths(rng, found), random_truths(rng, wanted), limit
    (indices, overlaps), twins = match_truths(*arguments), match_truths.twin(*arguments)
    assert indices.tolist() == twins[0].tolist()
    np.testing.assert_allclose(overlaps, twins[1], atol=1e-6)


@pytest.mark.parametrize(
    ("window", "part"), [((0, 0, 0, 4), (0, 0, 4, 4)), ((0, 0, 4, 4), (1, 0, 4, 4))]
)
def test_cut_window_refuses_what_would_lead_out_of_bounds(window, part):
    with pytest.raises(ValueError, match=r"no area|outside"):
        native.library().cut_window(
            np.zeros((4, 4, 3), np.uint8), window, [0] * 4, 4, 4, False, part
        )
