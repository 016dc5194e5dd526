import os
import unicodedata
from pathlib import Path

import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.labels import label_path
from darknetpy.formats.lists import read_list
from darknetpy.formats.paths import typed_path

SPELLINGS = [
    "my set/été.jpg",
    "  ./my set/été.jpg \t",
    '"my set/été.jpg"  # checked',
    "\u201cmy set/été.jpg\u201d",
    ".\\my set\\été.jpg",
    "my set\\\\été.jpg",
    "my\\ set/été.jpg",
    "My Set\\ÉTÉ.JPG",
    "my set/été.jpg#checked",
    unicodedata.normalize("NFD", "my set/été.jpg"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("start", [".", "runs/first"])
def test_spellings_of_a_path(put, monkeypatch, spelling, start):
    image = put("my set/été.jpg").absolute()
    assert image.samefile(typed_path(spelling))
    files = put("list.txt", spelling).absolute(), put("obj.data", f"names={spelling}").absolute()
    os.makedirs(start, exist_ok=True)
    monkeypatch.chdir(start)
    assert image.samefile(*read_list(os.path.relpath(files[0])))
    assert image.samefile(read_data(os.path.relpath(files[1])).file("names"))


@pytest.mark.parametrize(("name", "page"), [("été", "cp1252"), ("自行车和汽车", "gbk")])
def test_a_list_in_a_code_page(put, name, page):
    listed = put("list.txt", f"{name}.jpg\r\n".encode(page))
    unconverted = put(os.fsdecode(f"{name}.jpg".encode(page)))
    assert read_list(listed) == [unconverted]
    image = put(f"{name}.jpg")
    assert read_list(listed) == [image]


def test_a_path_in_a_misread_code_page_names_the_remedy(put):
    put("żółw.names")
    with pytest.raises(DarknetError, match="Save it as UTF-8"):
        read_data(put("obj.data", "names=żółw.names".encode("cp1250"))).file("names")


def test_a_literal_name_wins(put):
    names = ["#1.jpg", "a #2.jpg", "a\\b.jpg", '"c.jpg"']
    put("a/b.jpg"), put("c.jpg")
    images = [put(name) for name in names]
    assert read_list(put("list.txt", "\n".join(["# a comment", *names]))) == images


def test_the_working_directory_wins_then_the_naming_file(put):
    put("set/a.jpg")
    expected = [put("a.jpg"), put("set/b.jpg"), Path("gone/c.jpg")]
    assert read_list(put("set/list.txt", "a.jpg\nb.jpg\ngone\\c.jpg\n")) == expected


def test_blanks_are_dropped_only_where_darknet_drops_them(put):
    other = put("set/a1.jpg")
    assert read_data(put("obj.data", "names = set/ a1.jpg")).file("names") == other
    assert read_list(put("list.txt", "set/a 1.jpg")) == [Path("set/a 1.jpg")]


def test_a_cvat_export_anywhere(put):
    image = put("export/obj_train_data/a.jpg")
    put("export/train.txt", "data/obj_train_data/a.jpg\n")
    data = read_data(put("export/obj.data", "classes = 1\ntrain = data/train.txt\n"))
    assert read_list(data.file("train")) == [image]


def test_a_folder_stands_for_a_list(put):
    images = [put("train/a.JPG"), put("train/more/b.webp")]
    put("train/_darknet.labels"), put("train/a.txt"), put("train/._a.JPG")
    assert read_list(read_data(put("obj.data", "train=train/")).file("train")) == images


def test_a_moved_file_is_suggested_but_not_assumed(put):
    put("set/train.txt")
    with pytest.raises(DarknetError, match=r"obj.data:2: .*Did you mean set/train.txt"):
        read_data(put("obj.data", "\ntrain=/content/gone/set/train.txt")).file("train")


def test_an_output_folder_escaped_as_in_a_shell(put):
    assert read_data(put("a", "backup=My\\ Drive/b/")).folder("backup", "") == Path("My Drive/b")


def test_output_folders(put):
    put("set/old/keep")
    data = read_data(put("set/obj.data", 'backup="My Drive\\b" # x\nresults=old\nmap=D:\\out'))
    assert data.folder("backup", "") == Path("My Drive/b")
    assert data.folder("results", "") == Path("set/old")
    with pytest.raises(DarknetError, match="Windows drive"):
        data.folder("map", "")


@pytest.mark.parametrize(("text", "cause"), [("[net]\nbatch=1", "is a cfg"), ("", "empty")])
def test_what_is_no_data_file(put, text, cause):
    with pytest.raises(DarknetError, match=cause):
        read_data(put("obj.data", text))


@pytest.mark.parametrize(
    ("image", "label", "decoy"),
    [
        ("a/images/x.jpg", "a/images/x.txt", "a/labels/x.txt"),
        ("a/JPEGImages/x.jpg", "a/labels/x.txt", "a/JPEGImages/x.txt"),
        ("a/images/val2017/x.jpg", "a/labels/val2017/x.txt", "a/images/val2017/x.txt"),
        ("images/a/images/v/x.jpg", "images/a/labels/v/x.txt", "labels/a/images/v/x.txt"),
        ("train/Images/x.png", "train/Labels/x.txt", "x.txt"),
        ("a/JPEGImages/x.jpg", "a/JPEGImages/x.txt", "x.txt"),
        ("a.v1/x.jpg.14.Tif", "a.v1/x.jpg.14.txt", "a.v1/x.txt"),
    ],
)
def test_where_labels_are(put, image, label, decoy):
    put(label), put(decoy)
    assert label_path(image) == Path(label)


def test_labels_of_images_named_from_inside_their_folder(put, monkeypatch):
    label = put("labels/x.txt").absolute()
    monkeypatch.chdir(put("images/x.jpg").parent)
    assert label.samefile(label_path("x.jpg"))
