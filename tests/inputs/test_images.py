import ctypes
import platform
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from darknetpy.data.media import decoder_messages
from darknetpy.data.media.image_headers import exif_orientation
from darknetpy.data.media.images import probe_image, read_image, write_image
from darknetpy.errors import DarknetError
from support import ROOT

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


needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
FLAWED = {
    "Invalid SOS": encoded(".jpg").replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
    "extraneous bytes": encoded(".jpg")[:-2] + b"\x55" * 40 + b"\xff\xd9",
    "libpng warning": encoded(".png")[:33] + b"\0\0\0\2tEXta\0bad!" + encoded(".png")[33:],
}


@needs_glibc
@pytest.mark.parametrize("complaint", FLAWED)
def test_the_image_that_a_decoder_complains_of_is_named_once(
    tmp_path, monkeypatch, caplog, capfd, complaint
):
    monkeypatch.setattr(decoder_messages, "_named", set())
    (tmp_path / "flawed").write_bytes(FLAWED[complaint])
    (tmp_path / "sound").write_bytes(encoded(".jpg"))
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(read_image, [tmp_path / "sound", tmp_path / "flawed"] * 50))
    (warning,) = caplog.messages
    assert "flawed: " in warning and complaint in warning
    assert not capfd.readouterr().err
    np.testing.assert_array_equal(images[1], cv2.imread(str(tmp_path / "flawed"))[:, :, ::-1])
    assert complaint in capfd.readouterr().err  # The host program has its stream back.


@needs_glibc
def test_other_threads_messages_pass_while_an_image_is_decoded(capfd):
    with decoder_messages.listening() as heard, ThreadPoolExecutor(1) as pool:
        libc = ctypes.CDLL(None)
        pool.submit(libc.fputs, b"elsewhere", ctypes.c_void_p.in_dll(libc, "stderr")).result()
    assert (heard, capfd.readouterr().err) == (b"", "elsewhere")


def test_importing_us_leaves_pillows_warnings_on():
    code = (
        "import io, darknetpy.data.media.images; from PIL import Image;"
        "Image.open(io.BytesIO(b'P5 10000 10000 255 '))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "DecompressionBombWarning" in done.stderr


def test_writing(tmp_path):
    write_image(tmp_path / "é.png", BGR)
    np.testing.assert_array_equal(read_image(tmp_path / "é.png"), BGR)
    with pytest.raises(DarknetError, match="suffix"):
        write_image(tmp_path / "a.json", BGR)
