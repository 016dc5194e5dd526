"""A stand-in card on which torch's real CUDA layer and our real library run. See README.md."""

import functools
import hashlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch

from darknetpy.locks import file_lock
from darknetpy.ops.runtime.build import BuildError
from darknetpy.ops.runtime.cuda_toolkit import find_toolkit
from darknetpy.paths import cache_folder

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
# The events of the trace that put work on the card.
LAUNCHES = "launch", "replay", "upload", "download", "all-reduce", "broadcast"


def _toolkit():
    return find_toolkit(int(torch.version.cuda.split(".")[0]))


@functools.cache
def why_unavailable():
    """The reason that the null GPU cannot run here, or "" if it can."""
    if sys.platform != "linux" or not torch.version.cuda:
        return "the null GPU needs Linux and a CUDA build of torch"
    if torch.cuda.is_available():
        return "a real GPU is in the null GPU's way"
    try:
        _toolkit()
    except BuildError as error:
        return str(error)
    return ""


@functools.cache
def library():
    """The library that stands in for CUDA's. It is built once, into darknetpy's cache."""
    toolkit, sources = _toolkit(), sorted(HERE.glob("*.cpp"))
    contents = [path.read_bytes() for path in (*sources, HERE / "card.h")]
    digest = hashlib.sha256(repr((toolkit.version, contents)).encode()).hexdigest()[:16]
    path = cache_folder() / f"null-gpu-{digest}" / "libcuda.so.1"
    path.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(path.with_name("lock")):
        if not path.exists():
            flags = "-std=c++17", "-O1", "-shared", "-cudart=none", "-Xcompiler=-fPIC"
            command = [toolkit.nvcc, *flags, f"-Xlinker=-soname={path.name}", *sources]
            subprocess.run([*command, "-o", path.with_name("new")], check=True)
            path.with_name("new").rename(path)
    return path


def environment(**settings):
    """The environment of a process on the null GPU. `environment(mb=900)` sets NULL_MB=900."""
    return {
        **os.environ,
        **{f"NULL_{name.upper()}": str(value) for name, value in settings.items()},
        "LD_PRELOAD": str(library()),
        "LD_LIBRARY_PATH": str(library().parent),
        "PYTORCH_KERNEL_CACHE_PATH": str(library().parent),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }


def trust_kernels():
    """On the null GPU: build our library, call every binding, and record the kernels as checked.

    Their own check would fail there, since they compute nothing.
    """
    from darknetpy.ops.runtime import native
    from darknetpy.selftest import checks

    cuda = native.library("cuda")
    assert cuda, "the CUDA library did not build"
    for device in cuda.devices():
        assert torch.cuda.get_device_name(device).startswith("Null")
        for op in checks.ops_of("cuda"):
            for sample in checks.samples_for(op, device):
                op.run_native(*(checks.placed(value, device) for value in sample.arguments))
        cuda.remember(device, {op.name: "" for op in checks.ops_of("cuda")})


def prepare(**settings):
    """Run `trust_kernels` for the cards of these settings."""
    script = "from tests.cuda.null_gpu import trust_kernels; trust_kernels()"
    subprocess.run([sys.executable, "-c", script], env=environment(**settings), check=True)


class Event(NamedTuple):
    name: str
    amount: int


class Trace(list):
    """The events of one process, in order."""

    @classmethod
    def read(cls, path, start=0):
        with open(path) as file:
            file.seek(start)
            return cls(Event(name, int(amount)) for name, amount in map(str.split, file))

    @property
    def counts(self):
        return Counter(event.name for event in self)

    @property
    def launches(self):
        return sum(event.name in LAUNCHES for event in self)

    def largest(self, name):
        """For "malloc", that is the peak of the card's memory in bytes."""
        return max((event.amount for event in self if event.name == name), default=0)


def traces(folder):
    """The traces in a NULL_TRACE folder of the processes that used a card, oldest first."""
    paths = sorted(Path(folder).iterdir(), key=lambda path: int(path.name))
    return [trace for trace in map(Trace.read, paths) if trace.launches]


def steady_round(trace):
    """Count in a replica's last round but one, from average to average.

    Returns the launches, the waits that leave the card idle, and the messages that the host sends
    between the round's first step and its last.
    """
    averages = [index for index, event in enumerate(trace) if event.name == "all-reduce"]
    events = Trace(trace[averages[-3] : averages[-2]])
    assert events.counts["socket"], "the trace does not show Gloo's messages"
    replays = [index for index, event in enumerate(events) if event.name == "replay"]
    among_steps = Trace(events[replays[0] : replays[-1]])
    return events.launches, events.counts["wait"], among_steps.counts["socket"]
