"""A tiny generated project, and the command line as a real process."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

import darknetpy
from benchmarks import shapes
from support import ROOT

TINY_LAYERS = shapes.convolution(8, stride=2) + shapes.convolution(8, stride=2) + shapes.HEAD
TINY_NET = {
    "batch": 4, "subdivisions": 2, "width": 32, "height": 32, "burn_in": 4, "max_batches": 12,
    "learning_rate": 0.002,
}  # fmt: skip

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
COMMAND = [sys.executable, "-m", "darknetpy"]
TRAIN = ["detector", "train", "obj.data", "net.cfg"]


def tiny_cfg(layers=TINY_LAYERS, **net):
    return shapes.cfg_text(layers, **{**TINY_NET, **net})


def tiny_project(folder, layers=TINY_LAYERS, data="", train=10, valid=7, **net):
    """obj.data, obj.names, net.cfg, the lists and images/. `data` is added to obj.data."""
    shapes.make_project(folder, train, valid, tiny_cfg(layers, **net))
    with (folder / "obj.data").open("a") as file:
        file.write(data)
    return folder


def save_lively_weights(cfg, path, variance=0.3):
    """Random weights that keep activations near 1, so that a network finds something."""
    import torch

    torch.manual_seed(0)
    network = darknetpy.load(cfg, device="cpu").train()
    images = torch.rand(4, *network.spec.net.shape)
    with torch.no_grad():
        for name, values in network.named_parameters():
            if not name.endswith(".weight"):
                values += 0.2 * torch.randn_like(values)
        for name, values in network.named_buffers():
            if name.endswith("variance"):
                values.fill_(variance)
        network(images)
    network.save_weights(path)
    return path


def run(folder, *words, status=0, timeout=600, **options):
    """Run darknetpy to its end. The result's `stdout` has both streams."""
    options.setdefault("env", ENVIRONMENT)
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout,
        errors="replace", **options,
    )  # fmt: skip
    assert done.returncode == status, done.stdout[-3000:]
    assert "Traceback" not in done.stdout, done.stdout[-3000:]
    return done


class StepLine(NamedTuple):
    iteration: int
    loss: float
    rate: float
    images: int


def step_lines(output):
    pattern = (
        r"^ (\d+): (\S+), \S+ avg loss, (\S+) rate, \S+ seconds, (\d+) images, \S+ hours left$"
    )
    rows = re.findall(pattern, output, re.MULTILINE)
    return [StepLine(int(i), float(loss), float(rate), int(n)) for i, loss, rate, n in rows]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, seconds=300):
    """The limit only keeps a broken run from hanging the tests."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state did not come"
        time.sleep(0.02)
    return result
