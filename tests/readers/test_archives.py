"""A zip is unpacked inside the project, or refused before anything is written."""

import struct
import zipfile
from pathlib import Path

import pytest
from readers.objects import CAT, CAT_BOX

from darknetpy.errors import DarknetError
from darknetpy.project.reading.archives import unpack_into


@pytest.fixture
def zipped(put):
    def write(files, name="export.zip"):
        with zipfile.ZipFile(path := put(name, b""), "w", zipfile.ZIP_DEFLATED) as file:
            for member, content in files.items():
                file.writestr(member, content)
        return path

    return write


def files_in(folder):
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("[!.]*") if x.is_file())


def test_a_zip_is_unpacked_once_and_a_changed_one_beside_it(zipped):
    archive = zipped({"a\\b.txt": "1", "/c.txt": "2", "__MACOSX/._c.txt": "", "d/": ""})
    folder = unpack_into(archive, Path("project"))
    assert folder == Path("project/export").absolute() and files_in(folder) == ["a/b.txt", "c.txt"]
    (folder / "c.txt").write_text("mended")
    assert unpack_into(archive, Path("project")) == folder
    assert unpack_into(zipped({"c.txt": "3"}), Path("project")).name == "export-2"
    assert (folder / "c.txt").read_text() == "mended"


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_names_in_the_packers_own_encoding(zipped, encoding):
    name = "安全帽和反光背心.txt".encode(encoding)
    archive = zipped({"x" * len(name): "1"})
    archive.write_bytes(archive.read_bytes().replace(b"x" * len(name), name))
    assert files_in(unpack_into(archive, Path("project"))) == [name.decode(encoding)]


@pytest.mark.parametrize("name", ["../a.txt", "a/../../b.txt", "..\\a.txt"])
def test_no_name_leads_out_of_the_project(zipped, name):
    with pytest.raises(DarknetError, match="outside the project"):
        unpack_into(zipped({"fine.txt": "", name: "x"}), Path("deep/project"))
    assert not Path("deep").exists()


def test_no_link_leads_out_of_the_project(zipped):
    link = zipfile.ZipInfo("up")
    link.external_attr = 0o120777 << 16
    with pytest.raises(DarknetError, match="cannot unpack"):
        unpack_into(zipped({link: "../..", "up/a.txt": "x"}), Path("project"))
    assert files_in(Path()) == ["set/export.zip"]


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (24, 0xF000_0000, "too large"),
        (24, 5, "damaged"),
        (8, 0x8_0001, "password"),
        (0, 0, "damaged"),
    ],
)
def test_what_the_zips_directory_says(zipped, offset, value, cause):
    content = bytearray((archive := zipped({"a.txt": "x" * 1000})).read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + offset, value)
    archive.write_bytes(content)
    with pytest.raises(DarknetError, match=cause):
        unpack_into(archive, Path("project"))
    assert files_in(Path()) == ["set/export.zip"]


def test_a_zip_of_labels_beside_the_images(read, photos, put, zipped):
    photos("a")
    put("classes.txt", "cat")
    zipped({"a.txt": f"0 {CAT_BOX}"})
    found = read()
    assert found.boxes == {"a": [CAT]} and not found.images["a"].label_file
    put("a.txt", "0 .5 .5 1 1")
    found = read()
    assert found.boxes == {"a": [("cat", 0, 0, 200, 100)]} and "is not read" in found.said
