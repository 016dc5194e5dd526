import os
import signal

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from support import TUNED_SETS

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whatever modules are loaded, which varies between runs.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = providers.Constants

# A shell's background jobs ignore these, and so would the processes that tests send them to.
for name, usual in (
    ("SIGINT", signal.default_int_handler),
    ("SIGQUIT", signal.SIG_DFL),
    ("SIGHUP", signal.SIG_DFL),
):
    if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, usual)


@pytest.fixture(params=["native", "references"])
def kernels(request, monkeypatch):
    """Runs a test once on the native kernels and once on their references, in every thread."""
    from darknetpy.ops.runtime import native

    assert native.library("cpu"), "the native library did not build"
    if request.param == "references":
        monkeypatch.setitem(native._libraries, "cpu", None)
    return request.param


@pytest.fixture(params=["portable", *TUNED_SETS])
def instruction_set(request):
    """Runs a test on each build of the CPU kernels that this machine can execute."""
    from darknetpy.ops.runtime import native

    library, wanted = native.library("cpu"), native.INSTRUCTION_SETS.index(request.param)
    before = library.active_isa()
    library.limit_isa(wanted)
    try:
        if library.active_isa() != wanted:
            pytest.skip(f"this CPU lacks {request.param}")
        yield request.param
    finally:
        library.limit_isa(before)
