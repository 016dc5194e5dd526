"""The main job on the null GPU of tests/cuda/null_gpu: counts and bytes, never times or values.

job         `detector train -gpus 0,1 -map` of each stock cfg ends with status 0
steps       a steady step's launches, waits and collectives, on two cards, in both recipes
map-memory  what -map adds to the peak of a card's memory
sweep       over 20 sizes of memory, no run that passed its trial runs out
"""

from __future__ import annotations

import argparse
import gc
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from benchmarks import shapes
from benchmarks.harness import runs
from darknetpy.errors import DarknetError
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.paths import shipped
from tests.cuda import null_gpu

MODELS = "yolov3-tiny", "yolov4-tiny", "yolov7-tiny", "yolov4"
LAUNCHES, MAP_MEMORY, SIZES = 30, 1.05, 20
ROUND = 4  # steps between averages, where they are counted
MIB = 2**20

Findings = Iterator[tuple[str, bool]]


def train(model: str, flags: str, one_size: bool = False) -> tuple[str, list[null_gpu.Trace]]:
    """Run the command line on a stock cfg with three classes. Return its output and traces."""
    cfg = (shipped("cfg") / f"{model}.cfg").read_text()
    cfg = cfg.replace("classes=80", "classes=3").replace("filters=255", "filters=24")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shapes.make_project(folder, 64, 64, cfg.replace("random=1", f"random={int(not one_size)}"))
        (folder / "traces").mkdir()
        command = [*runs.DARKNETPY, "detector", "train", "obj.data", "net.cfg", "-seed", "1"]
        done = subprocess.run(
            [*command, "-dont_show", *flags.split()],
            cwd=folder,
            env=null_gpu.environment(gpus=2, trace=folder / "traces"),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode or "native cuda kernels" not in done.stdout:
            raise SystemExit(f"the run failed:\n{done.stdout[-3000:]}")
        return done.stdout, null_gpu.traces(folder / "traces")


def job(model: str) -> Findings:
    flags = "-gpus 0,1 -map -map_every 8 -auto_subdivisions -set max_batches=16"
    output, traces = train(model, flags)
    scores, fallbacks = output.count("mean_average_precision"), runs_slower(output)
    faults = sum(trace.counts["breach"] + trace.counts["stray"] for trace in traces)
    subdivisions = re.findall(r"subdivisions=(\d+)", output)[-1]
    text = (
        f"status 0 at subdivisions={subdivisions}, {scores} scores, {faults} breaches of a "
        f"capture, {traces[0].counts['search']} searches by cuDNN, fallbacks: {fallbacks or 'none'}"
    )
    yield text, scores == 2 and not faults and not fallbacks and "NCCL" in output


def runs_slower(output: str) -> list[str]:
    return re.findall(r".*(?:slower|more slowly).*", output)


def steps(model: str) -> Findings:
    for recipe in ("darknet", "fast"):
        size = f"-set width=32 -set height=32 -set max_batches={2 * 5 * ROUND}"  # counts are alike
        _, traces = train(model, f"-gpus 0,1 -sync_every {ROUND} -recipe {recipe} {size}", True)
        counts = [null_gpu.steady_round(trace) for trace in traces]
        launches, waits, collectives = np.max(counts, 0)
        text = (
            f"{recipe} recipe: {launches / ROUND:g} launches a step, at most {LAUNCHES}; "
            f"{waits} waits for the card and {collectives} messages between averages"
        )
        yield text, launches <= LAUNCHES * ROUND and waits == collectives == 0


def map_memory(model: str) -> Findings:
    peaks = []
    for flags in ("", "-map_every 4"):
        output, (trace,) = train(model, f"-auto_subdivisions -set max_batches=6 {flags}")
        if output.count("mean_average_precision") != 2 * bool(flags):
            raise SystemExit("the run did not score")
        # From the first step on: a trial that fails fills the card.
        first = next(i for i, event in enumerate(trace) if event.name == "pin")
        peaks.append(null_gpu.Trace(trace[first:]).largest("malloc") / MIB)
    text = "{:.0f} MiB, and {:.0f} MiB with -map".format(*peaks)
    yield f"{text}, at most {MAP_MEMORY} times", peaks[1] <= MAP_MEMORY * peaks[0]


def sweep(model: str) -> Findings:
    script = f"from benchmarks.gpu_null import sweep_here; sweep_here({model!r})"
    environment = null_gpu.environment(mb=48 * 1024)
    done = subprocess.run([sys.executable, "-c", script], env=environment)
    yield f"{SIZES} sizes of memory, in none of which a run may fail", done.returncode == 0


def sweep_here(model: str) -> None:
    """Half of the sizes lie just above the least that the cfg passes in, and half far below."""
    from benchmarks.gpu_parts.null_run import BlankRun

    logging.getLogger("darknetpy").addHandler(said := BufferingHandler(10**6))
    run, failed = BlankRun(model, fast=model == "yolov7-tiny"), False
    gc.freeze()  # or the trials' collections would take most of the time
    least, fewest = run.least_memory(), run.spec.net.subdivisions
    above = np.linspace(least, 1.3 * least, SIZES // 2)
    for free in map(int, [*above[::-1], *np.geomspace(0.95 * least, 0.2 * least, SIZES // 2)]):
        said.flush()
        try:
            step = run.fit(free, fewest)
        except DarknetError:
            print(f"  {free:6d} MiB: refused by the trial", flush=True)
            continue
        fewest = step.split.net.subdivisions
        try:
            run.train(step)
            text = " ".join(record.getMessage() for record in said.buffer)
            outcome = "ran" + ", repeating a step" * ("ran short" in text)
            outcome += ", partly without graphs" * ("without CUDA graphs" in text)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            outcome, failed = "RAN OUT", True
        print(f"  {free:6d} MiB: subdivisions={fewest}, {outcome}", flush=True)
        del step
    sys.exit(failed)


PARTS: dict[str, Callable[[str], Findings]] = {
    "job": job,
    "steps": steps,
    "map-memory": map_memory,
    "sweep": sweep,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="CFG")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if reason := null_gpu.why_unavailable():
        parser.error(reason)
    null_gpu.prepare(gpus=2)
    missed = False
    for part in options.parts or PARTS:
        for model in options.models:
            for text, met in PARTS[part](model):
                print(f"{part}, {model}: {text}: {runs.verdict(met)}", flush=True)
                missed |= not met
    return int(missed)
