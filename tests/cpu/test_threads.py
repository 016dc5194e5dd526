"""Native code that fails on a helper thread, or is still running when Python ends."""

import subprocess
import sys

import pytest

from support import ROOT

START = """
import numpy as np
from darknetpy.ops.runtime import native
resize = native.library().resize_image
"""


def run(code):
    command = [sys.executable, "-c", START + code]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA caps mapped memory only on Linux")
def test_running_out_of_memory_in_a_shared_task_raises_and_spares_the_threads():
    done = run("""
import psutil, resource
wide, small = np.zeros((1, 20_000_000, 3), np.uint8), np.full((9, 9, 3), 255, np.uint8)
resize(small, 64, 64, (0, 0, 64, 64), 2)
cap = psutil.Process().memory_info().data + (20 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, resource.getrlimit(resource.RLIMIT_DATA)[1]))
for _ in range(20):
    try:
        resize(wide, 416, 416, (0, 0, 416, 416), 2)
    except MemoryError:
        print("refused", resize(small, 65, 65, (0, 0, 65, 65), 2).min())
""")
    assert (done.returncode, done.stdout) == (0, "refused 1.0\n" * 20), done.stderr


def test_python_may_end_while_a_daemon_thread_is_in_native_code():
    done = run("""
import threading, time
image, began = np.zeros((50, 50, 3), np.uint8), threading.Event()
def work():
    while True:
        resize(image, 64, 64, (0, 0, 64, 64), 1)
        began.set()
threading.Thread(target=work, daemon=True).start()
began.wait()
time.sleep(0.05)
""")
    assert (done.returncode, done.stderr) == (0, "")
