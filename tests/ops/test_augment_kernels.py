import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.ops import augment
from darknetpy.ops.augment import SAME_COLOUR
from darknetpy.ops.match import match_truths
from darknetpy.ops.runtime import native

sides = st.integers(1, 40)
seeds = st.integers(0, 2**32 - 1)
rectangles = st.tuples(st.integers(-30, 30), st.integers(-30, 30), sides, sides)


def random_truths(rng, count):
    boxes = rng.uniform([-0.1, -0.1, 0, 0], [1.1, 1.1, 0.7, 0.7], (count, 4))
    return np.column_stack([boxes, rng.integers(0, 2, count)]).astype(np.float32)


def test_paint_view_equals_opencv_but_for_rounding(instruction_set):
    @given(seeds, sides, sides, st.sampled_from([1, 3]), rectangles, sides, sides, st.booleans())
    def check(seed, height, width, channels, window, across, down, mirror):
        rng = np.random.default_rng(seed)
        image = rng.integers(0, 256, (height, width, channels), np.uint8)
        left, top = int(rng.integers(across)), int(rng.integers(down))
        part = left, top, int(rng.integers(across - left)) + 1, int(rng.integers(down - top)) + 1
        arguments = image, window, (9, 130, 250, 0), (across, down), mirror, part, SAME_COLOUR
        ours, references = augment.paint_view(*arguments), augment.paint_view.reference(*arguments)
        assert ours.shape == references.shape == (part[3], part[2], channels)
        assert np.abs(ours.astype(int) - references).max() <= 1

    check()


def recoloured(paint, image, colour):
    whole = 0, 0, *image.shape[1::-1]
    return paint(image, whole, (0,) * 4, whole[2:], False, whole, colour).astype(int)


def test_an_untouched_window_is_the_image(kernels):
    image = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    assert (recoloured(augment.paint_view, image, SAME_COLOUR) == image).all()


def test_colours_change_as_through_opencvs_hsv(instruction_set):
    @given(seeds, st.sampled_from([1, 3]))
    def check(seed, channels):
        rng = np.random.default_rng(seed)
        colour = tuple(rng.uniform([-0.5, 0.4, 0.4], [0.5, 2.5, 2.5]))  # as the loader draws them
        image = rng.integers(0, 256, (400, 51, channels), np.uint8)
        image[0], image[1] = image[0, :, :1], image[1] // 128 * 255  # greys, and pure colours
        ours = recoloured(augment.paint_view, image, colour)
        gaps = np.abs(ours - recoloured(augment.paint_view.reference, image, colour)).max(2)
        # OpenCV divides by a table, so a hue on the edge of two of its 180 steps may take the
        # other. A step is 8.5 levels at most, and at the seam between 179 and 0 it is any number.
        assert np.mean(gaps > 1) < 0.03 and np.mean(gaps > 10) < 0.002

    check()


def test_hue_stops_at_red_and_values_saturate(kernels):
    red = np.full((2, 2, 3), (200, 0, 0), np.uint8)
    assert recoloured(augment.paint_view, red, (-0.1, 1, 1.5))[0, 0].tolist() == [255, 0, 0]
    assert recoloured(augment.paint_view, red, (0.1, 1, 1))[0, 0, 1] > 100
    assert recoloured(augment.paint_view, red[..., :1], (0.1, 2, 0.5))[0, 0].tolist() == [100]


@given(seeds, st.integers(0, 12), rectangles, st.booleans())
def test_window_truths(seed, count, window, mirror):
    arguments = random_truths(np.random.default_rng(seed), count), 37, 29, window, mirror, 64, 48
    wanted = augment.window_truths.reference(*arguments)
    np.testing.assert_allclose(augment.window_truths(*arguments), wanted, atol=1e-6)


@given(seeds, st.integers(0, 12), st.integers(-40, 40), st.integers(-40, 40), st.booleans())
def test_tile_truths(seed, count, right, down, bounded):
    truths = random_truths(np.random.default_rng(seed), count)
    arguments = truths, right, down, (20, 0, 44, 30) if bounded else None, 64, 48
    wanted = augment.tile_truths.reference(*arguments)
    np.testing.assert_allclose(augment.tile_truths(*arguments), wanted, atol=1e-6)


@given(seeds, st.integers(0, 30), st.integers(0, 30), st.sampled_from([0.0, 0.1, 0.5]))
def test_match_truths(seed, found, wanted, limit):
    rng = np.random.default_rng(seed)
    arguments = random_truths(rng, found), random_truths(rng, wanted), limit
    (indices, overlaps), references = match_truths(*arguments), match_truths.reference(*arguments)
    assert indices.tolist() == references[0].tolist()
    np.testing.assert_allclose(overlaps, references[1], atol=1e-6)


@pytest.mark.parametrize(
    ("window", "part"), [((0, 0, 0, 4), (0, 0, 4, 4)), ((0, 0, 4, 4), (1, 0, 4, 4))]
)
def test_paint_view_refuses_what_would_lead_out_of_bounds(window, part):
    with pytest.raises(ValueError, match=r"no area|outside"):
        native.library().paint_view(
            np.zeros((4, 4, 3), np.uint8), window, [0] * 4, (4, 4), False, part, SAME_COLOUR
        )
