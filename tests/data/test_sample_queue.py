"""The native queue of samples, against its reference, and when its threads fail, stall or idle."""

import signal
import threading
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from darknetpy.data.augment.render import Settings
from darknetpy.data.augment.sources import Source, Sources
from darknetpy.data.augment.views import Mixing, ViewRanges
from darknetpy.data.prefetch import files_being_read
from darknetpy.data.sample_queue import NativeSampleQueue, SampleQueue
from darknetpy.errors import DarknetError
from darknetpy.ops.runtime import native

IMAGES = 9
SOURCES = [
    Source(np.random.default_rng(n).integers(0, 256, (20 + n, 30, 3), np.uint8), (n,) * 4, n)
    for n in range(IMAGES)
]
RANGES = ViewRanges(0.3, 1.5, False, True, 0.1, 1.5, 1.5)
SETTINGS = Settings(
    7,
    Mixing(4, 8),
    RANGES,
    False,
    np.array([[0.5, 0.5, 0.4, 0.4, n] for n in range(IMAGES)], np.float32),
    np.arange(IMAGES + 1),
    RANGES._replace(jitter=0.1),
)


def queue_of(kind, read, threads=3):
    cached = [source if source.image % 2 else None for source in SOURCES]
    arguments, library = (SETTINGS, cached, read), native.library()
    if kind == "native":
        return closing(NativeSampleQueue(library.SampleQueue(*arguments), threads))
    return closing(SampleQueue(lambda *batch: library.make_samples(*arguments, *batch), threads))


def submit(queue, indices):
    images = np.full((len(indices), 16, 24, 3), 99, np.uint8)
    truths = np.full((len(indices), 4, 5), 99, np.float32)
    queue.submit(indices, images, truths, len(indices) % 2 == 1)
    return images, truths


def read_fresh(image, _index):
    return SOURCES[image]._replace(pixels=SOURCES[image].pixels.copy())


def test_each_batch_is_whole_when_it_is_collected_and_equals_the_references():
    def made(kind):
        with queue_of(kind, read_fresh) as queue:
            batches = [submit(queue, range(100 * n, 100 * n + n % 7 * 9)) for n in range(40)]
            return [queue.wait() or b"".join(map(np.ndarray.tobytes, own)) for own in batches]

    assert made("native") == made("reference")


@pytest.mark.parametrize("kind", ["native", "reference"])
def test_an_error_comes_with_its_own_batch(kind):
    def read(image, index):
        if index >= 20:
            raise DarknetError("the disk is gone")
        return SOURCES[image]

    with queue_of(kind, read) as queue:
        submit(queue, range(20)), submit(queue, range(20, 40))
        queue.wait()
        with pytest.raises(DarknetError, match="the disk is gone"):
            queue.wait()
        if kind == "native":  # whose threads may still be writing the failed batch
            with pytest.raises(ValueError, match="closed"):
                queue.wait()


@pytest.mark.parametrize("kind", ["native", "reference"])
def test_a_signal_handler_can_end_the_wait_for_a_stalled_read(kind):
    released, main = threading.Event(), threading.get_ident()

    def read(image, _index):
        while not released.wait(0.05):
            signal.pthread_kill(main, signal.SIGUSR2)
        return SOURCES[image]

    def give_up(*_):
        if waiting and not released.is_set():
            released.set()
            raise TimeoutError

    waiting, before = False, signal.signal(signal.SIGUSR2, give_up)
    with queue_of(kind, read, threads=1) as queue:
        submit(queue, range(20))
        with pytest.raises(TimeoutError):
            waiting = True
            queue.wait()
    queue._pool.shutdown()
    signal.signal(signal.SIGUSR2, before)


def test_threads_leave_an_idle_queue_and_come_back():
    with queue_of("native", read_fresh, threads=1) as queue:
        first, _ = submit(queue, range(8))
        queue.wait()
        queue._pool.submit(int).result(timeout=60)  # which needs the only thread
        again, _ = submit(queue, range(8))
        queue.wait()
    assert np.array_equal(first, again)


def test_a_file_is_listed_while_python_reads_it(tmp_path, monkeypatch):
    Image.fromarray(SOURCES[0].pixels).save(path := tmp_path / "first.png")
    listed = []
    monkeypatch.setattr(
        "darknetpy.data.augment.sources.image_bytes",
        lambda path: listed.extend(files_being_read()) or path.read_bytes(),
    )
    assert Sources([path], 3, tmp_path, 100).read(0)
    assert listed == [str(path)] and not files_being_read()
