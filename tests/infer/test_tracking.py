"""The numbers that objects get as they move, on made-up boxes."""

import numpy as np
import pytest

from darknetpy.infer.predict import RawDetections
from darknetpy.results.tracking import Tracker
from darknetpy.results.visible import VisibleDetections

pytest.importorskip("trackforge")

NAMES = ["car", "truck"]


def numbers(tracker, *boxes):
    """Each box is its centre's x and y in a frame of 1000x1000, its class and its score."""
    places = np.array([[x, y, 80, 60] for x, y, *_ in boxes], np.float32).reshape(-1, 4) / 1000
    scores = np.array([np.eye(2)[class_id] * score for *_, class_id, score in boxes]).reshape(-1, 2)
    shown = VisibleDetections(RawDetections(places, scores.max(1), scores), NAMES)
    tracker.update(shown, 1000, 1000)
    return shown.track_ids


def test_objects_keep_their_numbers_as_they_cross_and_blink():
    tracker, random = Tracker(25), np.random.default_rng(0)
    for frame in range(80):
        x, y = 100 + 10 * frame + random.normal(0, 2), 500 + random.normal(0, 2)
        objects = {1: (x, y, 0, 0.9), 2: (1000 - x, y + 20, 0, 0.8)}
        seen = [n for n in random.permutation([1, 2]) if frame < 5 or random.random() > 0.2]
        assert numbers(tracker, *map(objects.get, seen)) == seen
    assert tracker.counts == {"car": 2}


def test_one_object_under_two_classes_counts_once():
    tracker = Tracker(25)
    assert numbers(tracker, (500, 500, 0, 0.6)) == [1]
    assert numbers(tracker, (505, 500, 0, 0.4), (500, 500, 1, 0.7), (560, 500, 1, 0.3)) == [
        1,
        1,
        None,
    ]
    assert tracker.counts == {"truck": 1}
    assert numbers(tracker, (505, 500, 0, 0.6)) == [1]
    assert tracker.counts == {"car": 1}


def test_objects_that_have_gone_are_counted_and_not_kept():
    tracker = Tracker(5)
    for frame in range(1000):
        numbers(tracker, *[(100 + 200 * (frame // 10 % 4), 500, 1, 0.5)] * (frame % 10 < 5))
    assert tracker.counts == {"truck": 100}
    assert len(tracker._tracks) <= 1
