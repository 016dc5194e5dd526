import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch

import darknetpy
from darknetpy import DarknetError
from darknetpy.cli.main import main
from darknetpy.infer.predict import Predictor
from project import ENVIRONMENT, save_lively_weights, tiny_cfg
from support import SHARED, needs_shared

CLASSIFIER = "[convolutional]\nfilters=5\nsize=3\nactivation=linear\n[avgpool]\n[softmax]\n"


@pytest.fixture
def detector(model):
    return darknetpy.Detector("net.cfg", "net.weights", "obj.names", "cpu")


@pytest.fixture
def picture(model, tmp_path):
    path = tmp_path / "wide.png"
    cv2.imwrite(str(path), cv2.resize(cv2.imread("images/train0.jpg"), (150, 90)))
    return path


def assert_same(found, expected):
    """As sets: rounding may swap two rows of nearly equal score."""
    assert len(found) == len(expected) > 0
    ours, theirs = (np.column_stack([d.boxes, d.scores, d.class_ids]) for d in (found, expected))
    assert abs(ours[:, None] - theirs).max(2).min(0).max() < 1e-3


@pytest.mark.parametrize("letter_box", [False, True])
def test_detections_are_those_of_the_command_line(model, picture, tmp_path, letter_box):
    out = tmp_path / "out.json"
    words = ["detector", "test", "obj.data", "net.cfg", "net.weights", picture, "-out", out]
    assert main([*map(str, words), "-dont_show", *["-letter_box"] * letter_box]) == 0
    (frame,) = json.loads(out.read_text())
    detector = darknetpy.Detector("net.cfg", "net.weights", "obj.names", letter_box=letter_box)
    found = detector.detect(picture)
    assert json.loads(found.to_json()) == frame
    assert len(found) == len(frame["objects"]) > 10
    best = max(frame["objects"], key=lambda one: one["confidence"])
    x, y, w, h = best["relative_coordinates"].values()
    corners = [150 * (x - w / 2), 90 * (y - h / 2), 150 * (x + w / 2), 90 * (y + h / 2)]
    assert found.boxes[0] == pytest.approx(corners, abs=1e-3)
    assert (found.names[0], found.class_ids[0]) == (best["name"], best["class_id"])
    assert (np.diff(found.scores) <= 0).all() and found.scores.min() > 0.25


def test_every_kind_of_image_gives_the_same(detector, picture):
    expected, bgr = detector.detect(picture), cv2.imread(str(picture))
    upside_down = PIL.Image.open(picture).rotate(180)
    upside_down.getexif()[0x0112] = 3
    kinds = [
        str(picture), bgr, np.asfortranarray(bgr), cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA),
        bgr.astype(np.uint16) * 257, PIL.Image.open(picture), upside_down,
        PIL.Image.open(picture).convert("RGBA"), picture.read_bytes(),
        bytearray(picture.read_bytes()), (bgr.astype(np.uint16) * 256 + 7).astype(">u2"),
    ]  # fmt: skip
    for kind in kinds:
        assert_same(detector.detect(kind), expected)
    grey = bgr[..., 0]
    deep = [PIL.Image.fromarray((grey * np.int32(257)).astype(kind)) for kind in ("u2", "i4")]
    assert [one.mode for one in deep] == ["I;16", "I"]
    for kind in (grey, *deep, PIL.Image.fromarray(grey).convert("I")):
        assert_same(detector.detect(kind), detector.detect(np.dstack([grey] * 3)))


def test_a_list_runs_in_batches_and_keeps_its_order(detector, picture, monkeypatch):
    paths = [picture, *sorted(Path("images").glob("valid*.jpg"))]
    alone = [detector.detect(path) for path in paths]
    batches, detect = [], Predictor.detect

    def counting(predictor, images, *rest):
        batches.append(len(images))
        return detect(predictor, images, *rest)

    monkeypatch.setattr(Predictor, "detect", counting)
    for found, expected in zip(detector.detect(iter(paths), batch=3), alone, strict=True):
        assert_same(found, expected)
    assert batches == [3, 3, 2]
    assert detector.detect([]) == []
    assert len(detector.detect(np.zeros((2, 9, 9, 3), np.uint8))) == 2
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(detector.detect, paths), alone, strict=True):
            assert_same(found, expected)


def test_a_generator_may_reuse_or_close_what_it_gave(detector):
    paths = sorted(Path("images").glob("valid*.jpg"))

    def one_array():
        frame = cv2.imread(str(paths[0]))
        for path in paths:
            frame[:] = cv2.imread(str(path))
            yield frame

    def closed_soon():
        for path in paths:
            with PIL.Image.open(path) as image:
                yield image

    alone = detector.detect(paths)
    for frames in (one_array(), closed_soon()):
        for found, expected in zip(detector.detect(frames), alone, strict=True):
            assert_same(found, expected)
            assert np.array_equal(found.draw(), expected.draw())


def test_a_damaged_or_closed_pil_image_is_refused(detector, picture):
    with PIL.Image.open(picture) as closed:
        pass
    picture.write_bytes(picture.read_bytes()[:-2000])
    for image in (PIL.Image.open(picture), [PIL.Image.open(picture)], closed):
        with pytest.raises(DarknetError, match=r"wide\.png: this PIL image is damaged"):
            detector.detect(image)


def test_detections_can_be_iterated_and_masked(detector, picture):
    found = detector.detect(picture)
    rows = list(found)
    assert [(row.name, row.score) for row in rows] == [*zip(found.names, found.scores, strict=True)]
    assert (found[-1], rows[0].box) == (rows[-1], tuple(found.boxes[0]))
    wanted = found.class_ids == found.class_ids[0]
    part = found[wanted]
    assert list(part) == [row for row in rows if row.name == rows[0].name] != rows
    assert (list(part[:2]), list(found[[2, 0]])) == (list(part)[:2], [rows[2], rows[0]])
    objects = json.loads(found.to_json())["objects"]
    assert json.loads(part.to_json())["objects"] == [
        o for o in objects if o["name"] == rows[0].name
    ]
    best = detector.detect(picture, thresh=found.scores[:2].mean())
    assert np.array_equal(found[:1].draw(), best.draw())
    assert np.array_equal(found[[]].draw(), cv2.imread(str(picture)))
    for wrong in (len(found), "disc", wanted[1:], None):
        with pytest.raises(DarknetError, match="have no rows"):
            found[wrong]


def test_detections_show_in_a_notebook(detector, picture):
    found = detector.detect(picture.read_bytes())
    shown = cv2.imdecode(np.frombuffer(found._repr_jpeg_(), np.uint8), cv2.IMREAD_COLOR)
    assert cv2.PSNR(shown, found.draw()) > cv2.PSNR(shown, cv2.imread(str(picture))) + 5
    wide = detector.detect(np.zeros((2, 5000, 3), np.uint8))._repr_jpeg_()
    assert PIL.Image.open(io.BytesIO(wide)).size == (1280, 1)


def test_detections_convert_to_supervisions(detector, picture):
    import supervision

    found = detector.detect(picture)
    theirs = found.to_supervision()
    assert np.array_equal(theirs.xyxy, found.boxes)
    assert list(theirs["class_name"]) == found.names
    assert len(theirs[theirs.confidence > 0.3]) == len(found[found.scores > 0.3])
    blank = np.zeros((90, 150, 3), np.uint8)
    assert supervision.BoxAnnotator().annotate(blank, theirs).any()
    assert len(found[:0].to_supervision()) == 0


def test_a_live_network_and_overrides_give_what_the_files_give(model, picture, tmp_path):
    (cfg := tmp_path / "wide.cfg").write_text(tiny_cfg(width=64, height=48))
    expected, size = (
        darknetpy.Detector(cfg, "net.weights").detect(picture),
        {"width": 64, "height": 48},
    )
    network = darknetpy.load("net.cfg", "net.weights").train()
    for source in (("net.cfg", "net.weights"), (network,), (network, None)):
        assert_same(darknetpy.Detector(*source, overrides=size).detect(picture), expected)
    from_files = darknetpy.evaluate("obj.data", "net.cfg", "net.weights", iou_thresh=0.1)
    assert darknetpy.evaluate("obj.data", network, iou_thresh=0.1) == from_files
    before = darknetpy.Detector(network)
    with torch.no_grad():
        network.layers[2].bias -= 20
    assert len(darknetpy.Detector(network).detect(picture)) == 0 < len(before.detect(picture))
    assert network.training


def test_agnostic_leaves_one_class_a_box_and_no_overlap_across_classes(detector, picture):
    def largest_iou(boxes):
        low, high = np.hsplit(boxes, 2)
        both = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
        areas = both.diagonal()
        return np.triu(both / (areas[:, None] + areas - both), 1).max()

    usual, found = (detector.detect(picture, 0.2, 0.3, agnostic=on) for on in (False, True))
    assert largest_iou(found.boxes) <= 0.3 < largest_iou(usual.boxes)
    assert found[0] == usual[0] and len(set(found.names)) > 1
    every = detector.detect(picture, 0.2, 0)
    best = {row.box: row for row in reversed(list(every))}
    unsuppressed = detector.detect(picture, 0.2, 0, agnostic=True)
    assert set(unsuppressed) == set(best.values()) != set(every)


def test_thresholds_and_drawing(detector, picture):
    bgr = cv2.imread(str(picture))
    nothing, some = detector.detect(bgr, thresh=1), detector.detect(bgr)
    assert (nothing.boxes.shape, nothing.names) == ((0, 4), [])
    assert json.loads(nothing.to_json())["objects"] == []
    assert len(detector.detect(bgr, nms=0)) > len(some) > len(detector.detect(bgr, nms=0.1))
    assert np.array_equal(nothing.draw(), bgr)
    assert np.array_equal(some.draw(), detector.detect(picture).draw())
    assert not np.array_equal(some.draw(), bgr)
    assert np.array_equal(bgr, cv2.imread(str(picture)))


def test_names_are_a_file_a_list_or_numbers(model):
    def names(given):
        return darknetpy.Detector("net.cfg", "net.weights", given).names

    assert names(Path("obj.names")) == ["disc", "square", "triangle"]
    assert names(("a", "b", "c")) == ["a", "b", "c"]
    assert names(None) == ["0", "1", "2"]
    with pytest.raises(DarknetError, match="2 entries, but the network has 3"):
        names(["a", "b"])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "cv2.imread"),
        ("missing.jpg", "missing.jpg"),
        (["images/train0.jpg", "missing.jpg"], "missing.jpg"),
        (b"bytes", "the bytes given"),
        (io.BytesIO(b"bytes"), "not BytesIO"),
        (PIL.Image.new("I", (8, 8), -5), "beyond 16 bits"),
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((3, 8, 8), np.uint8), r"\(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), r"\(0, 8, 3\)"),
    ],
)
def test_what_is_no_image_is_refused(detector, image, message):
    with pytest.raises(DarknetError, match=message):
        detector.detect(image)


def test_wrong_options_and_a_backbone_are_refused(detector, tmp_path):
    with pytest.raises(DarknetError, match="`int4` is no precision"):
        darknetpy.Detector("net.cfg", "net.weights", precision="int4")
    with pytest.raises(DarknetError, match="thresh takes a number from 0 to 1"):
        detector.detect("images/train0.jpg", thresh=25)
    first_layer = darknetpy.load("net.cfg").spec.stored_values()[0]
    (tmp_path / "net.conv.1").write_bytes(Path("net.weights").read_bytes()[: 20 + 4 * first_layer])
    with pytest.raises(DarknetError, match="can only start a training"):
        darknetpy.Detector("net.cfg", tmp_path / "net.conv.1")


def test_classifier(model, tmp_path):
    (cfg := tmp_path / "class.cfg").write_text(tiny_cfg(CLASSIFIER))
    weights = save_lively_weights(cfg, tmp_path / "class.weights")
    classifier = darknetpy.Classifier(cfg, weights, list("abcde"))
    bgr = cv2.resize(cv2.imread("images/train0.jpg"), (32, 32))
    images = torch.from_numpy(bgr[..., ::-1] / np.float32(255)).permute(2, 0, 1)[None]
    scores, class_ids = darknetpy.load(cfg, weights)(images)[0].detach().flatten().topk(2)
    for verdict in (classifier.classify(bgr, top=2), classifier.classify([bgr] * 3, 2)[2]):
        assert verdict.scores == pytest.approx(scores.numpy(), abs=1e-5)
        assert verdict.names == ["abcde"[i] for i in class_ids]
    with pytest.raises(DarknetError, match="no detector"):
        darknetpy.Detector(cfg, weights)
    with pytest.raises(DarknetError, match="this is a detector"):
        darknetpy.Classifier("net.cfg", "net.weights")


@needs_shared
def test_tiny_darknet_knows_the_dog():
    folder = SHARED / "data/weights/tiny-darknet"
    names = next(path for path in folder.iterdir() if path.suffix not in (".cfg", ".weights"))
    classifier = darknetpy.Classifier(folder / "tiny.cfg", folder / "tiny.weights", names)
    verdict = classifier.classify(SHARED / "data/images/dog.jpg", top=2)
    assert verdict.names == ["dogsled", "malamute"]
    assert verdict.scores == pytest.approx([0.4507, 0.1201], abs=1e-4)


@pytest.mark.parametrize(
    "imports",
    [
        "import darknetpy",
        "import darknetpy.training.options, darknetpy.evaluation, darknetpy",
    ],
)
def test_train_is_callable_in_any_import_order_and_needs_no_torch(imports):
    script = f"""{imports}
import inspect, sys
from darknetpy import evaluate, train
import darknetpy.training.options
assert train is darknetpy.train and callable(evaluate)
assert "gpus" in inspect.signature(train).parameters
try:
    train("missing.data", "missing.cfg")
except darknetpy.DarknetError as error:
    print(error.path, {{"torch", "matplotlib"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert done.stdout == b"missing.cfg set()\n", done.stderr
