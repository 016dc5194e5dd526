"""The numbers that objects get as they move, on made-up boxes."""

import numpy as np
import pytest

from darknetpy.infer.predict import RawDetections
from darknetpy.results.tracking import Tracker
from darknetpy.results.visible import VisibleDetections

pytest.importorskip("trackforge")

NAMES = ["car", "truck"]


def numbers(tracker, *boxes, moment=None):
    """Each box is its centre's x and y in a frame of 1000x1000, its class and its score."""
    places = np.array([[x, y, 80, 60] for x, y, *_ in boxes], np.float32).reshape(-1, 4) / 1000
    scores = np.array([np.eye(2)[class_id] * score for *_, class_id, score in boxes]).reshape(-1, 2)
    shown = VisibleDetections(RawDetections(places, scores.max(1), scores), NAMES)
    tracker.update(shown, 1000, 1000, moment)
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


def thrown(time):
    return 150 * time, 900 - 260 * time + 30 * time**2


PATHS = {
    "its own width": [(80 * time, 500) for time in range(12)],
    "just overlapping": [(62 * time, 500) for time in range(12)],
    "five widths, aslant": [(400 * time, 100 * time) for time in range(4)],
    "thrown": list(map(thrown, range(9))),
    "bouncing": [(500, 900 - abs(170 * time - 750)) for time in range(10)],
    "kicked": [(max(200 * time - 900, 0), 500) for time in range(10)],
    "coming to rest": [(900 - 900 * 0.7**time, 500) for time in range(15)],
    "missed twice": [None if time in (1, 6) else (120 * time, 500) for time in range(9)],
}


@pytest.mark.parametrize("empty_frames", [0, 4])
@pytest.mark.parametrize("path", PATHS)
def test_a_fast_object_is_one_object(path, empty_frames):
    tracker, places = Tracker(25), [None] * empty_frames + PATHS[path]
    seen = [numbers(tracker, *[(*place, 0, 0.9)] if place else []) for place in places]
    assert tracker.counts == {"car": 1}
    assert seen[-2:] == [[1], [1]]


def test_fast_objects_that_follow_each_other_past_a_still_one_keep_their_numbers():
    tracker = Tracker(25)
    for frame in range(46):
        places = {n + 2: 100 * (frame - 4 * n - 1) for n in range(9)}
        places = {n: x for n, x in places.items() if 0 <= x < 1000}
        seen = numbers(tracker, (450, 560, 1, 0.9), *((x, 500, 0, 0.9) for x in places.values()))
        assert seen == [1, *(n if x >= 200 else None for n, x in places.items())]
    assert tracker.counts == {"car": 9, "truck": 1}


def test_frames_that_a_live_source_drops_do_not_lose_a_fast_object():
    tracker = Tracker(25)
    moments = 0, 1, 4, 5, 9, 10
    seen = [numbers(tracker, (90 * moment, 500, 0, 0.9), moment=moment) for moment in moments]
    assert seen[2:] == [[1]] * 4


def test_boxes_that_flicker_up_near_each_other_are_no_fast_object():
    tracker = Tracker(25)
    numbers(tracker)
    for place in (100, 100), (250, 100), (250, 250), (100, 300), (500, 300), (560, 400):
        assert numbers(tracker, (*place, 0, 0.9)) == [None]
