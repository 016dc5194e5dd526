"""Measures how much of the time a worker thread holds Python's interpreter lock, by sampling.

Python's own signal handlers run only under the lock, so this one is a few lines of C++.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable

_PERIOD = 0.0005  # seconds
_HANDLER = """
#include <signal.h>
extern "C" {
void* PyGILState_GetThisThreadState();
int PyGILState_Check();
int samples, locked;
void install() {
  struct sigaction action = {};
  action.sa_handler = [](int) {
    if (PyGILState_GetThisThreadState()) ++samples, locked += PyGILState_Check();
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGALRM, &action, nullptr);
}
}
"""


def lock_share(wait_for_worker: Callable[[], object]) -> float:
    """Return the lock's share while this thread waits for one busy worker that runs already.

    All of this thread's own processor time counts as holding the lock.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", "lock.so"]
        subprocess.run(command, input=_HANDLER.encode(), cwd=folder, check=True)
        handler = ctypes.CDLL(os.path.join(folder, "lock.so"))
    handler.install()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, _PERIOD, _PERIOD)
    own, everyones = time.thread_time(), time.process_time()
    try:
        wait_for_worker()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    own_share = (time.thread_time() - own) / (time.process_time() - everyones)
    samples, locked = (ctypes.c_int.in_dll(handler, name).value for name in ("samples", "locked"))
    return own_share + (1 - own_share) * locked / samples
