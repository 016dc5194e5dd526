import json
import tracemalloc

import cv2
import numpy as np
import pytest

import darknetpy
from darknetpy.cli.main import main
from darknetpy.infer.predict import RawDetections
from darknetpy.results.tiles import detect_in_tiles

SIZE = 64, 48


def find_rectangles(images):
    """A network that is right about what it sees of a rectangle, if that is 4 pixels at least.

    A rectangle's class is the channel that it lights.
    """
    results = []
    for image in images:
        seen, rows = cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA), []
        for class_id in range(3):
            stats = cv2.connectedComponentsWithStats((seen[..., class_id] > 200).view(np.uint8))[2]
            for x, y, w, h, _ in stats[1:][stats[1:, 2:4].min(1) >= 4]:
                box = np.divide([x + w / 2, y + h / 2, w, h], SIZE * 2)
                rows.append([*box, 1, *0.9 * np.eye(3)[class_id]])
        rows = np.array(rows, np.float32).reshape(-1, 8)
        results.append(RawDetections(rows[:, :4], rows[:, 4], rows[:, 5:]))
    return results


def picture_with(rectangles, width, height):
    picture = np.zeros((height, width, 3), np.uint8)
    for left, top, right, bottom, class_id in rectangles:
        picture[top:bottom, left:right, class_id] = 255
    return picture


def found_in(picture, detect=find_rectangles, agnostic=False, scales=()):
    found = detect_in_tiles(detect, picture, SIZE, 4, 0.45, agnostic, scales)
    centres, sizes = np.hsplit(found.boxes * (picture.shape[1::-1] * 2), 2)
    return np.column_stack([centres - sizes / 2, centres + sizes / 2, found.scores.argmax(1)])


def assert_each_once(found, rectangles):
    """Within a seventh of their size, since coarse tiles blur the edges."""
    assert len(found) == len(rectangles)
    for *corners, class_id in rectangles:
        errors = abs(found[found[:, 4] == class_id, :4] - corners).max(1)
        assert errors.min() <= max(corners[2] - corners[0], corners[3] - corners[1]) / 7


@pytest.mark.parametrize("seed", range(3))
def test_objects_of_every_size_are_found_once_wherever_the_seams_fall(seed):
    rng, rectangles = np.random.default_rng(seed), []
    for left in range(0, 600, 150):
        for top in range(0, 450, 150):
            x, y = rng.integers(0, 20, 2) + np.array([left, top])
            across, down = (rng.choice([7, 20, 45, 100]) * rng.uniform(0.8, 1.1, 2)).astype(int)
            rectangles.append((x, y, x + across, y + down, rng.integers(3)))
    picture = picture_with(rectangles, 600, 450)
    assert len(find_rectangles([picture])[0].boxes) < len(rectangles)
    assert_each_once(found_in(picture), rectangles)


def test_an_object_that_no_tile_sees_whole_is_joined_from_its_pieces():
    rectangles = [(20, 100, 380, 105, 0), (20, 110, 380, 115, 0), (200, 130, 205, 290, 1)]
    assert_each_once(found_in(picture_with(rectangles, 400, 300)), rectangles)


@pytest.mark.parametrize("size", [(500, 20), (20, 500), (65, 49)])
def test_a_picture_narrower_than_a_tile_keeps_its_scale(size):
    rectangles = [(3, 4, 13, 16, 2)]
    assert_each_once(found_in(picture_with(rectangles, *size)), rectangles)
    assert len(found_in(picture_with([], *size))) == 0


@pytest.mark.parametrize(("scales", "tiles"), [((1.0,), 25), ((0.5,), 4), ((0.5, 0.25), 5)])
def test_a_model_that_names_its_scales_sees_no_others(scales, tiles):
    rectangles, seen = [(20, 20, 40, 36, 0), (150, 100, 178, 128, 1)], []
    picture = picture_with(rectangles, 200, 150)
    found = found_in(picture, lambda x: seen.extend(x) or find_rectangles(x), scales=scales)
    assert_each_once(found, rectangles)
    assert len(seen) == tiles


def test_a_piece_that_is_given_another_class_gives_way_to_the_whole():
    def misled_by_seams(images):
        results = find_rectangles(images)
        for found in results:
            cut = (abs(found.boxes[:, :2] - 0.5) + found.boxes[:, 2:] / 2).max(1) > 0.499
            found.scores[cut] = np.roll(found.scores[cut], 1, 1)
        return results

    rectangles = [(90, 70, 115, 90, 0)]
    assert_each_once(found_in(picture_with(rectangles, 200, 150), misled_by_seams), rectangles)


def test_memory_does_not_grow_with_the_number_of_tiles():
    picture = picture_with([(5, 5, 15, 15, 0)], 800, 600)
    nothing = find_rectangles([picture[-48:, -64:]])
    tracemalloc.start()
    found_in(picture, lambda images: nothing * len(images))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < picture.nbytes / 2  # the picture's halves take a third


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [("-tile", {"tile": True}), ("-agnostic -nms 0.2", {"agnostic": True, "nms": 0.2})],
)
def test_the_commands_find_what_the_api_does(model, tmp_path, flags, keywords):
    def run(command, *words):
        files = "obj.data", "net.cfg", "net.weights"
        assert main(["detector", command, *files, *words, *flags.split(), "-dont_show"]) == 0
        return json.loads(out.read_text())

    picture, out = str(tmp_path / "1.png"), tmp_path / "out.json"
    cv2.imwrite(picture, cv2.imread("images/train0.jpg")[:64, :96])
    detector = darknetpy.Detector("net.cfg", "net.weights", "obj.names")
    found, plain = detector.detect(picture, **keywords), detector.detect(picture)
    objects = json.loads(found.to_json())["objects"]
    assert len(plain) != len(objects) > 0
    (frame,) = run("test", picture, "-out", str(out), "-out_folder", str(tmp_path))
    assert frame["objects"] == objects
    (frame,) = run("demo", str(tmp_path / "%d.png"), "-json_file_output", str(out))
    switches = {key: value for key, value in keywords.items() if key != "nms"}
    detector = darknetpy.Detector("net.cfg", "net.weights", **switches)
    (tracked,) = detector.track(str(tmp_path / "%d.png"), nms=keywords.get("nms", 0.45))
    assert len(frame["objects"]) == len(tracked) != len(plain)


def test_map_scores_the_boxes_of_the_search(model, tmp_path, capsys):
    def report_of(*flags):
        files = "obj.data", "net.cfg", "net.weights", "-set", "width=96", "-set", "height=96"
        assert main(["detector", "map", *files, *flags, "-out", str(tmp_path / "map.json")]) == 0
        return json.loads((tmp_path / "map.json").read_text())

    size, images = {"width": 96, "height": 96}, sorted(model.glob("images/valid*.jpg"))
    detector = darknetpy.Detector("net.cfg", "net.weights", overrides=size, agnostic=True)
    for tile in (False, True):
        report = report_of("-agnostic", *["-tile"] * tile)
        count = sum(map(len, detector.detect(images, 0.005, tile=tile)))
        assert f"detections_count = {count}," in capsys.readouterr().out
        assert (report["loss"] is None) == tile
