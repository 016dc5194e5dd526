"""Files from public projects: each is read rightly, or refused for its real fault."""

import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.labels import read_labels
from darknetpy.formats.lists import read_list
from darknetpy.formats.names import read_names
from darknetpy.model.spec import read_spec
from support import SHARED, needs_shared

pytestmark = needs_shared
WILD = SHARED / "data/wild"


def cfg(path):
    spec = read_spec(path)
    return len(spec.layers), spec.net.shape.width, [head.classes for head in spec.heads]


def data(path):
    keys = read_data(path)
    return keys.integer("classes", 0), keys.text("train"), keys.text("valid"), keys.text("backup")


def names(path):
    found = read_names(path)
    return len(found), found[0], found[-1]


def images(path):
    found = read_list(path)
    return len(found), found[0].name


def labels(path):
    found = read_labels(path)
    assert not found.faults
    return len(found.boxes), [box[:5] for box in found.boxes[:1]]


COLAB, HOME = "/content/cones-and-cells", "/home/b/Downloads/darknet-master/data"
FOLDS = "D:\\Datasets\\FDDB\\FDDB-folds\\FDDB-fold-{}-train.txt"
READ = {
    "bom/obj.data": (data, 2, "data/train.txt", "data/train.txt", "backup/"),
    "bom/obj.names": (names, 2, "Class1", "Class2"),
    "chinese-comments/yolov3.cfg": (cfg, 107, 608, [80] * 3),
    "crlf-colab/my_obj.data": (
        data, 3, "data/my_train.txt", "data/my_val.txt", "/my_drive/yolov4-tiny/",
    ),
    "crlf-colab/my_obj.names": (names, 3, "dog", "people"),
    "crlf-colab/my_val.txt": (images, 20, "img_081.jpg"),
    "crlf-colab/my_yolov4-tiny-custom.cfg": (cfg, 38, 416, [3, 3]),
    "crlf-spaces/obj.data": (data, 2, "data/train.txt", "data/test.txt", "backup/"),
    "crlf-spaces/obj.names": (names, 2, "helmet", "vest"),
    "crlf-tiny-spp/yolov4-tiny-spp.cfg": (cfg, 42, 416, [80, 80]),
    "crlf-yolov4/yolov4-custom-GRDDC.cfg": (cfg, 162, 640, [4] * 3),
    "cvat/2007_000027.txt": (labels, 1, [(0.538066, 0.452, 0.360082, 0.5, 0)]),
    "cvat/obj.data": (data, 20, "data/train.txt", None, "backup/"),
    "cvat/obj.names": (names, 20, "person", "cow"),
    "cvat/train.txt": (images, 100, "2007_001585.jpg"),
    "darkmark/DSCN3781_frame_000014.txt": (
        labels, 7, [(0.6968244458, 0.5495207668, 0.0718993409, 0.0713525027, 0)],
    ),
    "darkmark/DSCN3781_frame_000255.txt": (labels, 0, []),
    "lenet/mnist_lenet.cfg": (cfg, 9, 28, []),
    "non-square/yolo-s_relu_160_120.cfg": (cfg, 33, 160, [1]),
    "roboflow/100_jpg.rf.85d908b1e2bfff23d304c8a54fbe3f9e.txt": (
        labels, 4, [(0.25, 0.5721153846153846, 0.375, 0.7668269230769231, 1)],
    ),
    "roboflow/obj.data": (data, 2, f"{COLAB}/train.txt", f"{COLAB}/test.txt", "backup/"),
    "roboflow/obj.names": (names, 2, "Power_Cell", "Traffic_Cone"),
    "roboflow/train.txt": (images, 704, "10_jpg.rf.ee71ae47ca364a1de526048dcc7f309d.jpg"),
    "trailing-comment/obj.data": (data, 1, f"{HOME}/train.txt", None, "backup/"),
    "windows-paths/azface.data": (data, 1, FOLDS.format("09"), FOLDS.format("02"), "weights"),
    "windows-paths/azface.names": (names, 1, "face", "face"),
    "windows-paths/tiny-yolo-azface-fddb.cfg": (cfg, 16, 416, [1]),
    "yolo-mark/yolo-obj.cfg": (cfg, 31, 416, [2]),
}  # fmt: skip
REFUSED = {
    "bom/train.txt": (images, "empty"),
    "merge-conflict/voc.names": (names, ":20: a git merge conflict"),
    "ocr/ocr.cfg": (cfg, ":60: stride=2,1 .*other forks"),
}


def test_every_file_has_a_case():
    files = {path.relative_to(WILD).as_posix() for path in WILD.glob("*/*")}
    others = ("LICENSES/", "voc-cards/")  # the second is for `init`
    assert {name for name in files if not name.startswith(others)} == {*READ, *REFUSED}


@pytest.mark.parametrize("name", READ)
def test_read(name):
    reader, *expected = READ[name]
    assert list(reader(WILD / name)) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    reader, cause = REFUSED[name]
    with pytest.raises(DarknetError, match=cause):
        reader(WILD / name)


def test_what_the_data_files_name(caplog):
    assert read_data(WILD / "cvat/obj.data").file("train") == WILD / "cvat/train.txt"
    read_data(WILD / "trailing-comment/obj.data")
    assert "obj.data:3: unknown key vaild is ignored. Did you mean valid?" in caplog.text
    with pytest.raises(DarknetError, match=r"azface.data:3: .*Windows drive"):
        read_data(WILD / "windows-paths/azface.data").file("train")
    with pytest.raises(DarknetError, match=r"Did you mean .*roboflow/train.txt"):
        read_data(WILD / "roboflow/obj.data").file("train")
