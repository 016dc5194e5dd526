"""The calls that scripts written for Darknet's darknet.py make."""

import collections
import ctypes
import gc
import weakref

import cv2
import numpy as np
import pytest
import torch

import darknetpy
from darknetpy import darknet
from darknetpy.compat import c_library
from project import save_lively_weights, tiny_cfg
from support import SHARED, needs_shared

PICTURE = "images/train0.jpg"


@pytest.fixture
def loaded(model):
    return darknet.load_network("net.cfg", "obj.data", "net.weights", batch_size=2)


def table(rows):
    return np.array(sorted((*box, float(score), len(name)) for name, score, box in rows))


def raw_detections(net, names, image, w, h, letter=0, nms=darknet.do_nms_sort):
    count = ctypes.pointer(ctypes.c_int(0))
    (darknet.predict_image_letterbox if letter else darknet.predict_image)(net, image)
    found = darknet.get_network_boxes(net, w, h, 0.25, 0.5, None, 0, count, letter)
    nms(found, count[0], len(names), 0.45)
    gc.collect()
    return found, count[0]


def test_detect_image_has_darknets_shapes_and_the_detectors_boxes(loaded):
    net, names, colours = loaded
    assert names == list(colours) == ["disc", "square", "triangle"]
    assert (darknet.network_width(net), darknet.network_height(net)) == (48, 32)
    image = darknet.make_image(128, 128, 3)
    darknet.copy_image_from_bytes(image, cv2.imread(PICTURE)[..., ::-1].tobytes())
    rows = darknet.detect_image(net, names, image, thresh=0.25)
    darknet.free_image(image)
    assert [score for _, score, _ in rows] == sorted(str(float(score)) for _, score, _ in rows)
    found = darknetpy.Detector("net.cfg", "net.weights", names).detect(PICTURE)
    low, high = np.hsplit(found.boxes, 2)
    boxes = np.hstack([(low + high) / 2, high - low]).tolist()
    expected = table(zip(found.names, 100 * found.scores, boxes, strict=True))
    assert table(rows).sum(0) == pytest.approx(expected.sum(0), rel=1e-4)
    assert len(rows) == len(found) > 10
    assert darknet.detect_image(net, names, image, thresh=1) == []


def test_the_structures_read_like_darknets(loaded):
    net, names, _ = loaded
    found, count = raw_detections(net, names, darknet.load_image(PICTURE.encode(), 0, 0), 128, 128)
    by_hand = [
        (name, one.prob[i], (one.bbox.x, one.bbox.y, one.bbox.w, one.bbox.h))
        for one in (found[j] for j in range(count))
        for i, name in enumerate(names)
        if one.prob[i] > 0
    ]
    assert darknet.remove_negatives(found, names, count) == by_hand != []
    best = [names[one.best_class_idx] for one in found if one.best_class_idx >= 0]
    assert [row[0] for row in darknet.remove_negatives_faster(found, names, count)] == best
    assert all(one.classes == 3 and one.objectness > 0.25 for one in found)
    meta = darknet.load_meta(b"obj.data")
    assert (meta.classes, meta.names[2]) == (3, b"triangle")


def test_letter_box_boxes_come_back_to_the_image(loaded):
    net, names, _ = loaded
    found, count = raw_detections(net, names, darknet.load_image(PICTURE), 128, 128, letter=1)
    expected = darknetpy.Detector("net.cfg", "net.weights", letter_box=True).detect(PICTURE)
    rows = darknet.remove_negatives(found, names, count)
    assert len(rows) == len(expected)
    left, top, right, bottom = expected.boxes[0]
    best = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    assert max(rows, key=lambda row: row[1])[2] == pytest.approx(best, abs=1e-2)


def test_a_batch_equals_its_images(loaded):
    net, names, _ = loaded
    images = [darknet.load_image(f"images/train{i}.jpg", 48, 32) for i in (0, 3)]
    batch = np.stack([np.ctypeslib.as_array(one.data, (3, 32, 48)) for one in images])
    both = darknet.IMAGE(48, 32, 3, batch.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    pairs = darknet.network_predict_batch(net, both, 2, 640, 480, 0.25, 0.5, None, 0, 0)
    for pair, image in zip(pairs, images, strict=True):
        found, count = raw_detections(net, names, image, 640, 480, nms=darknet.do_nms_obj)
        darknet.do_nms_obj(pair.dets, pair.num, 3, 0.45)
        assert 0 < sum(one.objectness > 0 for one in found) < count == pair.num
        expected = table(darknet.remove_negatives(found, names, count))
        rows = darknet.remove_negatives(pair.dets, names, pair.num)
        assert table(rows) == pytest.approx(expected, abs=1e-2)
    darknet.free_batch_detections(pairs, 2)


def test_predict_image_points_at_a_classifiers_scores(model, tmp_path):
    (cfg := tmp_path / "c.cfg").write_text(tiny_cfg("[connected]\noutput=3\n[softmax]\n"))
    weights = save_lively_weights(cfg, tmp_path / "c.weights")
    net = darknet.load_net(bytes(cfg), bytes(weights), 0)
    image = darknet.load_image(PICTURE, 32, 32)
    darknet.rgbgr_image(image)
    bgr = np.ctypeslib.as_array(darknet.load_image(PICTURE, 32, 32).data, (3, 32, 32))[::-1]
    expected = darknetpy.load(cfg, weights)(torch.tensor(bgr.copy())[None])[0].flatten().tolist()
    assert darknet.predict_image(net, image)[:3] == pytest.approx(expected, abs=1e-5)
    assert darknet.predict(net, image.data)[:3] == pytest.approx(expected, abs=1e-5)
    names, scores = zip(*darknet.classify(net, darknet.load_meta(b"obj.data"), image), strict=True)
    assert scores == pytest.approx(sorted(expected, reverse=True), abs=1e-5)
    assert names[0] == [b"disc", b"square", b"triangle"][np.argmax(expected)]


@pytest.fixture
def fresh(monkeypatch):
    """Whatever a test leaves in the module's variables and settings is undone."""
    for name in ("netMain", "metaMain", "altNames", "_main_files"):
        monkeypatch.setattr(darknet, name, None)
    monkeypatch.setattr(c_library, "settings", c_library._Settings())


def test_the_older_functions_give_bytes_and_floats_best_first(loaded):
    net, meta = loaded[0], darknet.load_meta(b"obj.data")
    rows = darknet.detect(net, meta, PICTURE.encode(), 0.25)
    found = darknetpy.Detector("net.cfg", "net.weights", "obj.names").detect(PICTURE)
    assert [name.decode() for name, _, _ in rows] == found.names != []
    assert [score for _, score, _ in rows] == pytest.approx(found.scores, abs=1e-5)
    image, floats = darknet.array_to_image(cv2.imread(PICTURE)[..., ::-1])
    assert darknet.detect_image(net, meta, image, thresh=0.25) == rows
    assert floats[:5].tolist() == image.data[:5] == darknet.c_array(ctypes.c_float, floats[:5])[:]


def test_perform_detect_keeps_its_model_until_the_files_change(model, fresh, tmp_path, capsys):
    files = {"configPath": "net.cfg", "weightPath": "net.weights", "metaPath": "obj.data"}
    assert darknet.performDetect(**files, initOnly=True) is None
    first = darknet.netMain
    rows = darknet.performDetect(PICTURE, **files, showImage=False)
    assert rows == darknet.detect(first, darknet.metaMain, PICTURE, 0.25)
    assert rows[0][0] in darknet.altNames == ["disc", "square", "triangle"]
    shown = darknet.performDetect(PICTURE, **files, makeImageOnly=True)
    assert shown["detections"] == rows and darknet.netMain is first
    assert shown["caption"].split("\n<br/>") == capsys.readouterr().out.splitlines()[2:]
    assert (shown["image"] != cv2.imread(PICTURE)[..., ::-1]).any()
    other = save_lively_weights("net.cfg", tmp_path / "other.weights", variance=1)
    assert darknet.performDetect(PICTURE, **files | {"weightPath": other}, showImage=False) != rows


def test_hank_ais_network_dimensions_and_skipped_classes(loaded):
    names, image = loaded[1], darknet.load_image(PICTURE.encode(), 0, 0, 3)
    assert darknet.load_image(PICTURE, 8, 4, 1).c == 1
    sizes = [ctypes.c_int() for _ in "whc"]
    darknet.network_dimensions(loaded, sizes[0], ctypes.byref(sizes[1]), ctypes.pointer(sizes[2]))
    assert [size.value for size in sizes] == [48, 32, 3]
    every = darknet.detect_image(loaded, names, image, 0.2)
    for class_id in (0, 1, 2, 99):
        darknet.add_skipped_class(loaded, class_id)
    assert darknet.detect_image(loaded, names, image, 0.2) == []
    darknet.del_skipped_class(loaded, names.index(every[0][0]))
    rest = darknet.detect_image(loaded, names, image, 0.2)
    assert rest == [row for row in every if row[0] == every[0][0]] != every
    darknet.clear_skipped_classes(loaded)
    assert darknet.detect_image(loaded, names, image, 0.2) == every


def test_set_gpu_without_one_warns_into_the_output_file(
    model, fresh, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    darknet.set_output_stream(bytes(log := tmp_path / "output.log"))
    darknet.set_verbose(True)
    darknet.set_gpu(0)
    assert darknet.network_width(darknet.load_net(b"net.cfg", b"net.weights", 0)) == 48
    darknet.set_output_stream(b"")
    darknet.show_version_info()
    assert "set_gpu(0) has no effect" in log.read_text() and "Total BFLOPS" in log.read_text()
    assert capsys.readouterr().out.startswith(f"darknetpy {darknet.version_short().decode()}\n")


def test_an_image_keeps_the_array_that_it_points_into():
    floats = np.zeros(12, np.float32)
    alive = weakref.ref(floats)
    image = darknet.IMAGE(2, 2, 3, floats.ctypes.data_as(darknet.FloatPtr))
    del floats
    gc.collect()
    assert alive() is not None and image.data[11] == 0


def test_draw_boxes_tells_names_in_other_scripts_apart():
    def drawn(name):
        canvas = np.zeros((60, 120, 3), np.uint8)
        return darknet.draw_boxes([(name, "50", (30, 40, 40, 20))], canvas, {name: (9, 99, 255)})

    assert not np.array_equal(drawn("кошка"), drawn("мышка"))


def test_the_helpers(capsys):
    dog, near, far = (("dog", 0.65374, (x, 204.0, 101.0, 164.0)) for x in (102.4, 110.0, 400.0))
    decoded = darknet.decode_detection([dog])
    darknet.print_detections(decoded, coordinates=True)
    assert capsys.readouterr().out == (
        "\nObjects:\ndog: 65.37%    (left_x: 102   top_y:  204   width:   101   height:  164)\n"
    )
    assert darknet.bbox2points(dog[2]) == (52, 122, 153, 286)
    canvas = np.zeros((300, 300, 3), np.uint8)
    assert darknet.draw_boxes(decoded, canvas, {"dog": (1, 2, 3)}) is canvas
    assert canvas[286, 153].tolist() == [1, 2, 3]
    assert darknet.non_max_suppression_fast([dog, near, far], 0.5) == [far, near]
    with pytest.raises(darknetpy.DarknetError, match="takes 48 bytes, not 12"):
        darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), bytes(12))


@needs_shared
def test_nms_is_plain_iou_whatever_the_cfg_says(tmp_path):
    """Darknet's detect_image keeps 7 boxes of this picture, where its `test` keeps 8."""
    stem = SHARED / "data/weights/yolo-fastest/yolo-fastest-1.1"
    dog, files = SHARED / "data/images/dog.jpg", (f"{stem}.cfg", f"{stem}.weights")
    net = darknet.load_net(*files)
    assert len(darknet.detect_image(net, ["x"] * 80, darknet.load_image(dog), 0.25)) == 7
    assert len(darknetpy.Detector(*files).detect(dog)) == 8


def test_draw_boxes_takes_a_umat_and_any_mapping_of_colours():
    rows, colours = [("disc", "50.0", (20, 30, 10, 10))], collections.defaultdict(lambda: (9, 9, 9))
    assert darknet.draw_boxes(rows, np.zeros((40, 40, 3), np.uint8), colours).any()
    assert darknet.draw_boxes(rows, cv2.UMat(np.zeros((40, 40, 3), np.uint8)), colours).get().any()
