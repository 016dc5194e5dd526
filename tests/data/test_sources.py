"""The loader's cache, its reduced decoding, and what it does when images cannot be read."""

import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from darknetpy.data.augment import sources as sources_module
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.augment.sources import DISK_WAIT, Sources
from darknetpy.data.media.images import read_image
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.errors import DarknetError
from darknetpy.model.spec import read_spec
from project import tiny_cfg


@pytest.fixture
def samples(tmp_path):
    """Mosaics of 40 images, each of its own plain colour."""
    (folder := tmp_path / "images").mkdir()
    for number in range(40):
        cv2.imwrite(str(folder / f"{number}.png"), np.full((50, 60, 3), 5 * number, np.uint8))
        (folder / f"{number}.txt").write_text(f"{number % 3} 0.5 0.5 0.4 0.4\n")
    (tmp_path / "list.txt").write_text("".join(f"{folder}/{n}.png\n" for n in range(40)))
    (tmp_path / "net.cfg").write_text(tiny_cfg(mosaic=1))
    dataset = load_training_set(tmp_path / "list.txt", 3, 200)
    return DetectionSamples(dataset, read_spec(tmp_path / "net.cfg"), 0)


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only while the loader sleeps, and long after the files were written."""
    fake = SimpleNamespace(now=0.0, on_sleep=lambda: None)

    def sleep(seconds):
        fake.now += seconds
        fake.on_sleep()

    stand_in = SimpleNamespace(sleep=sleep, monotonic=lambda: fake.now, time=lambda: 1e12)
    monkeypatch.setattr(sources_module, "time", stand_in)
    return fake


def drawn(samples, count=100):
    return [b"".join(map(bytes, samples.sample(index, (32, 32)))) for index in range(count)]


def test_a_sample_is_the_same_whatever_is_cached(samples):
    wanted, sources = drawn(samples), samples.sources
    assert not any(sources.cached)
    sources.cache_bytes = 100_000
    assert drawn(samples) == drawn(samples) == wanted
    assert 80_000 < sum(kept.pixels.nbytes for kept in sources.cached if kept) <= 100_000
    assert drawn(pickle.loads(pickle.dumps(samples))) == wanted
    sources.cache_bytes = 10**6
    assert drawn(samples) == wanted
    for path in samples.dataset.images:
        path.unlink()
    assert drawn(samples) == wanted


def test_an_image_that_is_listed_twice_is_kept_once(samples):
    sources = Sources(samples.dataset.images[:1] * 3, 3, Path("list.txt"), 32)
    sources.cache_bytes = 12_000
    assert [sources.read(image).image for image in (1, 0, 2, 0)] == [1, 0, 2, 0]
    assert sources.cached[0].pixels is sources.cached[1].pixels is sources.cached[2].pixels


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "detail", "shape"),
    [("a.jpg", 320, (1001, 500)), ("a.jpg", 416, (2001, 1000)), ("a.png", 64, (1001, 500))],
)
def test_large_photos_are_decoded_smaller(tmp_path, name, detail, shape, channels):
    picture, exif = np.zeros((1000, 2001, 3), np.uint8), Image.Exif()
    picture[100:500, 200:900], exif[0x112] = (250, 120, 30), 6  # stored on its side
    Image.fromarray(picture).save(tmp_path / name, exif=exif, compress_level=1)
    pixels = Sources([tmp_path / name], channels, tmp_path, detail).read(0).pixels
    assert pixels.shape == (*shape, channels)
    whole = cv2.resize(read_image(tmp_path / name, channels), shape[::-1])
    assert np.abs(pixels.astype(int) - whole.reshape(pixels.shape)).mean() < 0.5


@pytest.mark.parametrize("read_before", [False, True])
def test_a_replaced_image_is_skipped_at_once(samples, clock, caplog, read_before):
    sources, (path, other) = samples.sources, samples.dataset.images[3:5]
    content = path.read_bytes()
    assert not read_before or sources.read(3)
    path.write_bytes(other.read_bytes())
    os.utime(path, (1, 1))
    assert sources.read(3) is sources.read(3) is None and not clock.now
    assert caplog.text.count("3.png: it was replaced") == 1
    path.write_bytes(content)
    assert bool(sources.read(3)) == read_before


def test_a_brief_outage_changes_no_sample(clock, samples, caplog):
    wanted, folder = drawn(samples), samples.dataset.images[0].parent
    away = folder.rename(folder.with_name("away"))
    clock.on_sleep = lambda: clock.now > DISK_WAIT - 1 and away.rename(folder)
    assert drawn(samples) == wanted
    assert clock.now > DISK_WAIT - 1 and not caplog.text


def test_a_file_in_the_midst_of_a_copy_is_waited_for(samples, clock, caplog):
    wanted, path = drawn(samples), samples.dataset.images[3]
    content = path.read_bytes()
    path.write_bytes(content[:60])
    clock.on_sleep = lambda: path.write_bytes(content)
    assert drawn(samples) == wanted
    assert clock.now and not caplog.text


def test_a_few_lost_images_cost_one_wait_and_may_return(clock, samples, caplog):
    wanted, lost = drawn(samples), samples.dataset.images[:2]
    for path in lost:
        path.rename(path.with_suffix(".away"))
    same = [own == other for own, other in zip(drawn(samples), wanted, strict=True)]
    assert 70 < sum(same) < 100
    assert clock.now == pytest.approx(DISK_WAIT, abs=0.5)
    assert [caplog.text.count(f"{path}:") for path in lost] == [1, 1]
    for path in lost:
        path.with_suffix(".away").rename(path)
    assert drawn(samples) == wanted


@pytest.mark.parametrize(
    ("spoil", "waits"), [(Path.unlink, 1), (lambda path: path.write_bytes(b"damaged"), 0)]
)
def test_over_5_percent_of_the_images_lost_is_an_error(clock, samples, spoil, waits):
    for path in samples.dataset.images[:3]:
        spoil(path)
    with pytest.raises(DarknetError, match=r"(?s)list\.txt: over 5% .* no longer be read.*\d\.png"):
        drawn(samples)
    assert clock.now == pytest.approx(waits * DISK_WAIT, abs=0.5)
