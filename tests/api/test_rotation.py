import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.augment.rotation import TurnedWindow
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.model.spec import read_spec
from darknetpy.ops.augment import SAME_COLOUR, paint_view
from project import tiny_cfg

BOX = np.array([[0.35, 0.6, 0.3, 0.2, 2]], np.float32)
SOURCE = np.zeros((300, 400, 3), np.uint8)
SOURCE[150:210, 80:200] = 255


def extent(mask):
    left, top, across, down = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + across, top + down])


def corners(truth, size):
    return np.r_[truth[:2] - truth[2:4] / 2, truth[:2] + truth[2:4] / 2] * (size * 2)


@given(
    st.floats(-180, 180),
    st.tuples(*[st.integers(-50, 180)] * 2, *[st.integers(60, 300)] * 2),
    st.booleans(),
)
def test_a_box_holds_exactly_what_is_seen_of_its_object(degrees, window, mirror):
    size = 240, 180
    turned = TurnedWindow(SOURCE, degrees, window, mirror, size)
    white, truths = turned.pixels((0, 0, 0), (0, 0, *size))[..., 0] > 127, turned.truths(BOX)
    if not len(truths):
        assert white.sum() < max(size)  # a sliver under one pixel
        return
    # The pixels' edges may lie a little off, which along a slanting border moves the ends far.
    box, slack = corners(truths[0], size), np.array([1, 1, -1, -1])
    assert truths[0, 4] == 2
    assert not white.any() or ((extent(white) - box) * slack > -4).all()
    grown = cv2.dilate(SOURCE, np.ones((7, 7)))
    halo = TurnedWindow(grown, degrees, window, mirror, size).pixels((0, 0, 0), (0, 0, *size))
    assert ((box - extent(halo[..., 0] > 0)) * slack > -1).all()


def test_a_quarter_turn_is_exact_and_no_turn_is_the_usual_cut():
    square = np.random.default_rng(0).integers(0, 256, (40, 40, 1), np.uint8)
    turned = TurnedWindow(square, 90, (0, 0, 40, 40), False, (40, 40))
    assert np.array_equal(turned.pixels((0,), (3, 5, 20, 30)), np.rot90(square)[5:35, 3:23])
    assert turned.truths(BOX)[0] == pytest.approx([0.6, 0.65, 0.2, 0.3, 2])
    assert turned.truths(BOX[:0]).shape == (0, 5)
    window, part = (50, 100, 200, 150), (0, 0, 100, 75)
    usual = paint_view(SOURCE, window, (0, 0, 0, 0), (100, 75), True, part, SAME_COLOUR)
    assert np.array_equal(
        TurnedWindow(SOURCE, 0, window, True, (100, 75)).pixels((0,), part), usual
    )


@pytest.fixture
def samples(tmp_path):
    cv2.imwrite(str(tmp_path / "one.png"), SOURCE)
    (tmp_path / "one.txt").write_text("2 0.35 0.6 0.3 0.2\n")
    (tmp_path / "list.txt").write_text(f"{tmp_path / 'one.png'}\n")
    dataset = load_training_set(tmp_path / "list.txt", 3, 200, report=False)

    def make(*rotate, **net):
        (tmp_path / "net.cfg").write_text(tiny_cfg(hue=0, saturation=1, exposure=1, **net))
        return DetectionSamples(dataset, read_spec(tmp_path / "net.cfg"), 1, *rotate)

    return make


@pytest.mark.parametrize("net", [{}, {"letter_box": 1}, {"mosaic": 1, "mosaic_bound": 1}])
def test_samples_are_turned_with_their_boxes(samples, net):
    stream, slanted = samples(30, **net), 0
    for index in range(30):
        image, truths = stream.sample(index, (160, 160))
        white, covered = image[..., 0] > 200, np.zeros((160, 160), bool)
        for truth in truths:
            left, top, right, bottom = corners(truth, (160, 160)).round().astype(int)
            covered[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = True
            slanted += white[top:bottom, left:right].mean() < 0.8
        assert (white & ~covered).sum() <= 40  # a sliver at a mosaic's cut has no box
        if not net:
            assert corners(truths[0], (160, 160)) == pytest.approx(extent(white), abs=2)
    assert slanted >= 10


def test_the_cfgs_angle_turns_nothing(samples):
    for index in range(5):
        image, _ = samples(angle=45).sample(index, (64, 64))
        assert np.array_equal(image, samples().sample(index, (64, 64))[0])
