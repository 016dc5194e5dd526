"""The classifier's commands, labels and augmentation."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.data.augment.class_samples import ClassSamples, recolour
from darknetpy.data.media.images import read_image, write_image
from darknetpy.data.sets.class_set import LabelMatcher, load_class_set
from darknetpy.errors import DarknetError
from darknetpy.formats.model_record import write_record
from darknetpy.formats.weights import write_weights
from darknetpy.infer.classify import ClassPredictor
from darknetpy.layers.class_tree import IGNORED
from darknetpy.model.records import make_record
from darknetpy.model.spec import read_spec
from project import run
from support import SHARED, needs_shared

COLOURS = ("red", "green", "blue")
CFG = """[net]
width=16
height=16
channels=3
batch=8
learning_rate=0.3
max_batches=20
[convolutional]
filters=3
size=1
activation=linear
[avgpool]
[softmax]
"""


@pytest.fixture
def colours(cli):
    """Four plain images of each colour, and weights that tell them apart."""
    for class_id, colour in enumerate(COLOURS):
        Path("reds_and_others", colour).mkdir(parents=True)
        for number in range(4):
            image = np.full((20, 24, 3), 255 * np.eye(3)[class_id], np.uint8)
            write_image(f"reds_and_others/{colour}/{number}.png", image)
    Path("list.txt").write_text("\n".join(map(str, sorted(Path().rglob("*.png")))))
    Path("labels.txt").write_text("\n".join(COLOURS))
    Path("obj.data").write_text("train=list.txt\nvalid=list.txt\nlabels=labels.txt\n")
    Path("net.cfg").write_text(CFG)
    write_weights("net.weights", 0, [np.zeros(3), np.eye(3) + np.eye(3, k=1) / 2])
    return "obj.data net.cfg net.weights"


def samples_of(**net):
    spec = read_spec("net.cfg", {key: str(value) for key, value in net.items()})
    samples = ClassSamples(load_class_set("list.txt", COLOURS, training=True), spec, 3, seed=0)
    return [samples.sample(index, samples.size) for index in range(60)]


def test_predict(cli, colours):
    lines = cli(f"classifier predict {colours} reds_and_others/green/0.png -t 2").out.splitlines()
    total = np.exp([0.5, 1, 0]).sum()
    assert lines[-4] == "16 16"
    assert [line.split(": ")[0] for line in lines[-2:]] == ["green", "red"]
    assert float(lines[-2].split()[1]) == pytest.approx(np.e / total, abs=2e-6)
    assert cli("classify net.cfg net.weights reds_and_others").out.count("Predicted in") == 12


@needs_shared
def test_tiny_darknets_top_5(cli):
    case = json.loads((SHARED / "reference/detect/tiny-darknet_top5.json").read_text())
    cfg, weights, names = (str(SHARED / "data" / case[key]) for key in ("cfg", "weights", "names"))
    Path("obj.data").write_text(f"names = {names}\ntop = 5\n")
    paths = "".join(f"{SHARED / 'data' / image}\n" for image in case["top5"])
    out, _ = cli("classifier predict obj.data", cfg, weights, stdin=paths.encode())
    ours = re.findall(r"^(.+): (0\.\d{6})$", out, re.MULTILINE)
    darknets = [pair for pairs in case["top5"].values() for pair in pairs]
    assert [name for name, _ in ours] == [name for name, _ in darknets]
    np.testing.assert_allclose([float(p) for _, p in ours], [p for _, p in darknets], atol=1e-4)


def test_only_the_centre_is_classified(colours):
    predictor = ClassPredictor(darknetpy.load("net.cfg", "net.weights", "cpu").to_model())
    image = np.full((16, 4000, 3), (255, 0, 0), np.uint8)
    image[:, 1992:2008] = 0, 0, 255
    blue = np.full((5, 5, 3), (0, 0, 255), np.uint8)
    wide, tall, plain = predictor([image, image.transpose(1, 0, 2), blue])
    np.testing.assert_allclose([wide, tall], [plain, plain], atol=1e-6)


def test_valid(cli, colours):
    Path("reds_and_others/green/0.png").replace("reds_and_others/red/0.png")
    assert "1 of 12 images" in cli(f"classifier valid {colours}", status=1).err
    Path("list.txt").write_text(Path("list.txt").read_text() + "\nreds_and_others/blue/0.png" * 8)
    out, err = cli(f"classifier valid {colours} -t 2")
    assert "green/0.png" in err
    assert out.splitlines()[-1] == f"19: top 1: {18 / 20:f}, top 2: {19 / 20:f}"


def test_classes_are_matched_by_name(cli, colours):
    write_record("net.weights", make_record(read_spec("net.cfg"), COLOURS))
    Path("labels.txt").write_text("blue\nblack\nred\ngreen\n")
    write_image("black.png", np.zeros((4, 4, 3), np.uint8))
    Path("list.txt").write_text(Path("list.txt").read_text() + "\nblack.png")
    assert f"12: top 1: {12 / 13:f}" in cli("classifier valid obj.data net.weights").out
    for line in (f"classifier predict {colours}", "classify net.weights"):
        assert "\nblue: " in cli(f"{line} reds_and_others/blue/0.png -t 1").out


def test_a_tree_of_classes(cli, colours):
    Path("net.tree").write_text("red -1\ncold -1\ngreen 1\nblue 1\n")
    Path("labels.txt").write_text("red\ncold\ngreen\nblue\n")
    Path("net.cfg").write_text(CFG.replace("filters=3", "filters=4") + "tree=net.tree\n")
    kernel = np.log(3) * np.array([[1, 0, 0], [0, 1, 1], [0, 1, 0], [0, 0, 1]])
    write_weights("net.weights", 0, [np.zeros(4), kernel])
    out, _ = cli(f"classifier predict {colours} reds_and_others/blue/0.png -t 2")
    assert out.endswith("1, cold: 0.750000, parent: Root \n3, blue: 0.562500, parent: cold \n")
    assert "11: top 1: 1.000000" in cli(f"classifier valid {colours}").out
    Path("leaves.txt").write_text("red\nblue\n")
    Path("obj.data").write_text(Path("obj.data").read_text() + "leaves=leaves.txt\n")
    assert "11: top 1: 0.666667" in cli(f"classifier valid {colours}").out
    dataset = load_class_set("list.txt", ("red", "cold", "green", "blue"), training=True)
    samples = ClassSamples(dataset, read_spec("net.cfg"), 4, seed=0)
    targets = {tuple(samples.sample(index, samples.size)[1]) for index in range(30)}
    assert targets == {(1, 0, IGNORED, IGNORED), (0, 1, 1, 0), (0, 1, 0, 1)}


def test_the_wrong_kind_of_network_is_refused(cli, colours):
    assert "no detector" in cli(f"detector test {colours}", status=1).err
    Path("net.cfg").write_text(CFG.split("[avgpool]")[0].replace("=3\ns", "=25\ns") + "[yolo]\n")
    write_weights("net.weights", 0, [np.zeros(25 * 4)])
    assert (
        "this is a detector" in cli("classifier valid obj.data net.cfg net.weights", status=1).err
    )


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu"])
def test_training_learns_and_scores(cli, colours, devices):
    words = f"classifier train obj.data net.cfg -topk -seed 1 -show_imgs -gpus {devices}"
    out = run(Path.cwd(), *words.split()).stdout
    pattern = r"^20, 13.333: \S+, \S+ avg, \S+ rate, \S+ seconds, 160 images, \S+ hours left$"
    assert re.search(pattern, out, re.MULTILINE)
    assert "11: top 1: 1.000000, top 1: 1.000000\n accuracy top1 = 1.000000 " in out
    assert len(list(Path().glob("aug_*.jpg"))) == 160
    out, _ = cli("classifier valid obj.data net.cfg backup/net_best.weights")
    assert out.endswith("11: top 1: 1.000000, top 1: 1.000000\n")


@pytest.mark.parametrize(
    ("labels", "path", "ids"),
    [
        ("cat dog", "0001dog.jpg", (1,)),
        ("cat dog", "cathy/dog_1.jpg", (1,)),
        ("cat dog", "cat/with_dog.jpg", (0,)),
        ("cat dog", "cat_and_dog.jpg", (0, 1)),
        ("cat dog", "bird.jpg", ()),
        ("dog hot_dog", "1_hot_dog.jpg", (1,)),
        ("c1 c10", "xc10.jpg", (1,)),
        ("0 1 2", "2/0_1.png", (2,)),
    ],
)
def test_labels_in_paths(labels, path, ids):
    assert LabelMatcher(labels.split())(path) == ids


def test_an_image_of_no_class_is_skipped_in_training_and_refused_in_validation(colours, caplog):
    write_image("reds_and_others/grey.png", np.zeros((4, 4, 3), np.uint8))
    Path("list.txt").write_text(
        f"{Path('list.txt').read_text()}\n" * 2 + "reds_and_others/grey.png"
    )
    assert len(load_class_set("list.txt", COLOURS, training=True)) == 24
    assert "list.txt:25: none of the labels occurs" in caplog.text
    with pytest.raises(DarknetError, match=r"list\.txt:25"):
        load_class_set("list.txt", COLOURS, training=False)


@pytest.mark.parametrize("mixing", ["mixup", "cutmix", "mosaic"])
def test_mixed_targets_are_the_shares_of_the_picture(colours, mixing):
    samples = samples_of(**{mixing: 1}, min_crop=32, max_crop=32)
    for image, targets in samples:
        np.testing.assert_allclose(image.mean((0, 1)) / 255, targets, atol=0.04)
    assert 10 < sum(targets.max() < 0.99 for _, targets in samples) < 40


def test_label_smoothing(colours):
    for _, targets in samples_of(label_smooth_eps=0.1):
        assert sorted(targets) == pytest.approx([0.05, 0.05, 0.9])


def test_a_sample_without_augmentation_is_the_image_or_its_mirror(colours):
    write_image("red.png", np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))
    Path("list.txt").write_text("red.png")
    image, samples = read_image("red.png"), samples_of(max_crop=16)
    plain = sum(np.array_equal(sample, image) for sample, _ in samples)
    mirrored = sum(np.array_equal(sample, image[:, ::-1]) for sample, _ in samples)
    assert plain + mirrored == 60
    assert 15 < mirrored < 45


def test_the_hue_wraps_and_values_are_cut_last():
    def shifted(colour, *changes):
        return recolour(np.array([[colour]], np.uint8), *changes).ravel().tolist()

    assert shifted((200, 0, 0), -1 / 6, 1, 1) == [200, 0, 200]
    assert shifted((200, 100, 100), 0, 1, 2) == [255, 200, 200]
    assert shifted((200, 150, 50), 0, 2, 1) == [200, 100, 0]
