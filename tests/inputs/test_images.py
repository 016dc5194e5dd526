import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest

from darknetpy.data.media import flaws
from darknetpy.data.media.image_headers import exif_orientation
from darknetpy.data.media.images import image_size, probe_image, read_image, write_image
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
    assert image_size(path) == (56, 40)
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
    assert image_size(stored(content)) == np.rot90(upright, turns).shape[1::-1]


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


FLAWED = {
    "Invalid SOS": encoded(".jpg").replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"),
    "extraneous bytes": encoded(".jpg")[:-2] + b"\x55" * 40 + b"\xff\xd9",
    "libpng warning": encoded(".png")[:33] + b"\0\0\0\2tEXta\0bad!" + encoded(".png")[33:],
}


def test_flawed_jpegs_are_named_and_the_hosts_stream_hears_nothing(tmp_path, capfd):
    files = {**FLAWED, "sound é": encoded(".jpg"), "empty": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    steps = []
    heard = flaws.decoder_complaints([tmp_path / name for name in (*files, "gone")], steps.append)
    assert [path.name for path in heard] == ["Invalid SOS", "extraneous bytes"]
    assert all(path.name in words for path, words in heard.items())
    assert (sum(steps), capfd.readouterr().err) == (6, "")
    assert flaws.decoder_complaints([]) == {}


@pytest.mark.parametrize("flaw", FLAWED)
def test_a_flawed_image_is_used_as_decoded(stored, flaw):
    assert_as_imread(stored(FLAWED[flaw]))


def test_the_relay_passes_one_complaint_and_all_else(tmp_path, capfd):
    for number, content in enumerate(FLAWED.values()):
        (tmp_path / str(number)).write_bytes(content)
    code = "import cv2, os; [cv2.imread(name) for name in '012' * 3]; os.write(2, b'a fault')"
    relay = flaws.Relay()
    child = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.PIPE)
    relay.follow(child.stderr)
    child.wait()
    relay.close()
    first, second = capfd.readouterr().err.splitlines()
    assert "Invalid SOS" in first and "darknetpy check" in first
    assert second == "a fault"


def test_a_refusal_of_opencvs_is_not_called_damage(stored):
    with pytest.raises(DarknetError, match="OpenCV refuses") as raised:
        read_image(stored(b"P5 2000000 1 255 " + bytes(100)))
    assert "damaged" not in str(raised.value)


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
