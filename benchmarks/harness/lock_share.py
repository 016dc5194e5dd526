"""Measures how much of the time a worker thread holds Python's interpreter lock, by sampling.

Python's own signal handlers run only under the lock, so this one is a few lines of C++.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable

_SAMPLER = """
#include <signal.h>
#include <time.h>
extern "C" {
int PyGILState_Check();
int samples, locked;
timer_t timer;
void start(int thread) {
  struct sigaction action = {};
  action.sa_handler = [](int) { ++samples, locked += PyGILState_Check(); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGALRM, &action, nullptr);
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID, event.sigev_signo = SIGALRM, event._sigev_un._tid = thread;
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  const itimerspec period = {{0, 500000}, {0, 500000}};
  timer_settime(timer, 0, &period, nullptr);
}
void stop() { timer_delete(timer); }
}
"""


def lock_share(worker: threading.Thread, wait_for_worker: Callable[[], object]) -> float:
    """Return the lock's share of the time while this thread waits for a busy worker. Linux only.

    All of this thread's own processor time counts as holding the lock.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", "lock.so"]
        subprocess.run([*command, "-lrt"], input=_SAMPLER.encode(), cwd=folder, check=True)
        sampler = ctypes.CDLL(os.path.join(folder, "lock.so"))
    sampler.start(worker.native_id)
    own, began = time.thread_time(), time.perf_counter()
    try:
        wait_for_worker()
    finally:
        sampler.stop()
    own_share = (time.thread_time() - own) / (time.perf_counter() - began)
    samples, locked = (ctypes.c_int.in_dll(sampler, name).value for name in ("samples", "locked"))
    return own_share + locked / samples
