"""The native queue of samples, against its twin, and when its threads fail, stall or idle."""

import os
import signal
import threading
import zlib
from contextlib import closing

import numpy as np
import pytest

from darknetpy.data.augment.render import Settings
from darknetpy.data.augment.sources import Source
from darknetpy.data.augment.views import Mixing, ViewRanges
from darknetpy.data.prefetch import read_unchanged
from darknetpy.data.sample_queue import NativeSampleQueue, SampleQueue
from darknetpy.errors import DarknetError
from darknetpy.ops.runtime import native

IMAGES = 9
SOURCES = [
    Source(np.random.default_rng(n).integers(0, 256, (20 + n, 30, 3), np.uint8), (n,) * 4, n)
    for n in range(IMAGES)
]
SETTINGS = Settings(
    7,
    Mixing(4, 8, 10**9),
    ViewRanges(0.3, 1.5, False, True, 0.1, 1.5, 1.5),
    False,
    np.array([[0.5, 0.5, 0.4, 0.4, n] for n in range(IMAGES)], np.float32),
    np.arange(IMAGES + 1),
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
    queue.submit(indices, images, truths)
    return images, truths


def read_fresh(image, _index):
    return SOURCES[image]._replace(pixels=SOURCES[image].pixels.copy())


def test_each_batch_is_whole_when_it_is_collected_and_equals_the_twins():
    def made(kind):
        with queue_of(kind, read_fresh) as queue:
            batches = [submit(queue, range(100 * n, 100 * n + n % 7 * 9)) for n in range(40)]
            return [queue.wait() or b"".join(map(np.ndarray.tobytes, own)) for own in batches]

    assert made("native") == made("twin")


@pytest.mark.parametrize("kind", ["native", "twin"])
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


@pytest.mark.parametrize("kind", ["native", "twin"])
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


@pytest.mark.parametrize("length", [0, 1, 70_000, 3_000_001])
def test_only_an_unchanged_file_is_read_again(tmp_path, kernels, length):
    content = np.random.default_rng(0).integers(200, 256, length, np.uint8).tobytes()
    known = os.fsencode(path := tmp_path / "é.jpg"), length, zlib.adler32(content)
    assert read_unchanged(*known) is None
    path.write_bytes(content)
    assert read_unchanged(*known).tobytes() == content
    for changed in content + b"\0", content[:-1] + b"\0":
        path.write_bytes(changed)
        assert read_unchanged(*known) is None
