import struct

import cv2
import numpy as np
import pytest

from darknetpy.data.media.image_headers import exif_orientation
from darknetpy.data.media.images import probe_image, read_image, write_image
from darknetpy.errors import DarknetError

BGR = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
SUFFIXES = [".jpg", ".png", ".bmp", ".tif", ".webp", ".ppm"]


def encoded(suffix, pixels=BGR, *options):
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def with_segment(jpeg, payload):
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload + jpeg[2:]


@pytest.fixture
def stored(tmp_path):
    def store(content):
        (tmp_path / "a.jpg").write_bytes(content)
        return tmp_path / "a.jpg"

    return store


def assert_as_imread(path):
    probe_image(path)
    colour, grey = read_image(path), read_image(path, 1)
    assert colour.flags.c_contiguous and grey.flags.c_contiguous
    np.testing.assert_array_equal(colour, cv2.imread(str(path))[:, :, ::-1])
    np.testing.assert_array_equal(grey, cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[:, :, None])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_is_known_by_its_content(stored, suffix):
    assert_as_imread(stored(encoded(suffix)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_alpha_depth_and_grey(stored, suffix):
    for pixels in (np.dstack([BGR, BGR[:, :, 0]]), BGR * np.uint16(256) + 100, BGR[:, :, 0]):
        assert_as_imread(stored(encoded(suffix, pixels)))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation(stored, orientation, turns):
    upright = read_image(stored(encoded(".jpg")))
    exif = b"Exif\0\0II" + struct.pack("<HIHHHIII", 42, 8, 1, 0x112, 3, 1, orientation, 0)
    content = with_segment(encoded(".jpg"), exif)
    np.testing.assert_array_equal(read_image(stored(content)), np.rot90(upright, turns))
    assert exif_orientation(content) == orientation


def test_a_whole_jpeg_with_an_odd_ending(stored):
    whole = read_image(stored(encoded(".jpg")))
    for content in (encoded(".jpg") + b"a phone's video", encoded(".jpg")[:-2]):
        probe_image(stored(content))
        np.testing.assert_array_equal(read_image(stored(content)), whole)


@pytest.mark.parametrize("reader", [read_image, probe_image])
@pytest.mark.parametrize(
    "content",
    [
        *(encoded(suffix)[:-300] for suffix in SUFFIXES),
        encoded(".jpg", BGR, cv2.IMWRITE_JPEG_PROGRESSIVE, 1)[:-100],
        with_segment(encoded(".jpg"), encoded(".jpg", BGR[:8, :8]))[:-300],  # with a thumbnail
        encoded(".jpg")[:-300] + bytes(300),
        encoded(".jpg")[:100],
        b"",
        b"<html><body>Not found</body></html>",
    ],
    ids=range(12),
)
def test_damaged_images(stored, reader, content):
    with pytest.raises(DarknetError, match=r"a\.jpg: .*(truncated|empty|HTML)"):
        reader(stored(content))


def test_writing(tmp_path):
    write_image(tmp_path / "é.png", BGR)
    np.testing.assert_array_equal(read_image(tmp_path / "é.png"), BGR)
    with pytest.raises(DarknetError, match="suffix"):
        write_image(tmp_path / "a.json", BGR)
