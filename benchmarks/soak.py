"""One job under `-resume`, through random everyday mishaps.

    python -m benchmarks soak [--events 30]

It must end with the weights of an undisturbed run. `_best` must stay whole and never get worse,
unless the event was that `backup` was deleted.
"""

from __future__ import annotations

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks import shapes
from benchmarks.harness import runs
from darknetpy.formats.training_state import read_state

TRAIN = (
    "detector train obj.data net.cfg -gpus cpu,cpu -seed 1 -map_every 16 -recipe fast -cache off"
)
TORCHRUN = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
ITERATIONS_PER_EVENT = 60


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder, self.best = folder, 0.0
        self.process: psutil.Popen | None = None

    def start(self, command: list[str] = runs.DARKNETPY, *flags: str, **variables: str) -> None:
        self.process = psutil.Popen(
            [*command, *TRAIN.split(), *(flags or ["-resume"])],
            cwd=self.folder, env=os.environ | variables, text=True, start_new_session=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip

    def read_until(self, words: str, times: int = 1) -> None:
        assert self.process
        for line in self.process.stdout:
            if "Traceback" in line:
                raise SystemExit(f"{line}{self.process.stdout.read()}")
            if words in line and not (times := times - 1):
                return
        raise SystemExit(f"the run ended before it said `{words}`")

    def ranks(self) -> list[psutil.Process]:
        assert self.process
        family = self.process.children(recursive=True)
        return [child for child in family if "launcher.rank" in " ".join(child.cmdline())]

    def end(self, action: Callable[[], object], *statuses: int) -> None:
        """Do what ends the run, and wait for all its processes."""
        assert self.process
        family = self.process.children(recursive=True)
        action()
        output = "" if self.process.stdout.closed else self.process.stdout.read()
        if (status := self.process.wait(120)) not in statuses or "Traceback" in output:
            raise SystemExit(f"status {status}, not {statuses}:\n{output[-2000:]}")
        while any(map(runs.is_running, family)):
            time.sleep(0.01)
        self.process = None

    def check_best(self) -> None:
        best = self.folder / "backup/net_best.weights"
        # A running job may replace the pair between our two reads, so it is held meanwhile.
        with self.held(), tempfile.TemporaryDirectory() as copy:
            for path in best.parent.glob(f"{best.name}*"):
                shutil.copy(path, copy)
            state = read_state(Path(copy, best.name))
        score = state[0].best_score if state else None
        if (best.exists() or self.best) and (score is None or score < self.best):
            raise SystemExit(f"_best went from {self.best} to {score}")
        self.best = score or 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        ranks = self.ranks() if self.process else []
        for rank in ranks:
            rank.suspend()
        yield
        for rank in ranks:
            rank.resume()

    @contextmanager
    def without(self, pattern: str) -> Iterator[None]:
        with self.held():
            paths = list(self.folder.glob(pattern))
            for path in paths:
                path.rename(f"{path}.away")
        yield
        for path in paths:
            Path(f"{path}.away").rename(path)


def signal_all(job: Job, number: int) -> None:
    job.end(lambda: os.killpg(job.process.pid, number), 128 + number)


def ctrl_c_with_tee(job: Job) -> None:
    job.end(lambda: (os.killpg(job.process.pid, signal.SIGINT), job.process.stdout.close()), 130)


def closed_pipe(job: Job) -> None:
    job.end(job.process.stdout.close, 128 + signal.SIGPIPE)


def killed_launcher(job: Job) -> None:
    job.end(job.process.kill, -signal.SIGKILL)


def killed_replica(job: Job) -> None:
    job.end(random.choice(job.ranks()).kill, 1)


def slurm_requeue(job: Job) -> None:
    signal_all(job, signal.SIGTERM)
    job.start(runs.DARKNETPY, "-clear", SLURM_RESTART_COUNT="1")
    job.read_until("Resuming at")


def torchrun_restart(job: Job) -> None:
    signal_all(job, signal.SIGTERM)
    job.start([sys.executable, *TORCHRUN.split(), "--max-restarts=1", "-m", "darknetpy"])
    job.read_until("hours left")
    random.choice(job.ranks()).kill()
    job.read_until("Resuming at")
    job.read_until("hours left")
    killed_launcher(job)


def brief_outage(job: Job) -> None:
    with job.without("images/train*.jpg"):
        time.sleep(1)


def lost_disk(job: Job) -> None:
    with job.without("images/train*.jpg"):
        job.read_until("can no longer be read")
        job.end(lambda: None, 1)


def validation_outage(job: Job) -> None:
    with job.without("images/valid*.jpg"):
        job.read_until("validation images cannot be read")
    job.read_until("mean_average_precision")


def deleted_backup(job: Job) -> None:
    with job.held(), suppress(OSError):
        shutil.rmtree(job.folder / "backup")
    job.best = 0.0
    job.read_until("made again")
    job.read_until("net_last.weights")


EVENTS: dict[str, Callable[[Job], None]] = {
    "SIGTERM": partial(signal_all, number=signal.SIGTERM),
    "SIGHUP": partial(signal_all, number=signal.SIGHUP),
    **{
        event.__name__.replace("_", " "): event
        for event in (
            ctrl_c_with_tee, closed_pipe, killed_launcher, killed_replica, slurm_requeue,
            torchrun_restart, brief_outage, lost_disk, validation_outage, deleted_backup,
        )
    },
}  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    names = [*EVENTS, *random.choices(list(EVENTS), k=options.events)][: options.events]
    random.shuffle(names)
    with tempfile.TemporaryDirectory() as name:
        folder, final = Path(name), Path(name, "backup/net_final.weights")
        layers = shapes.convolution(8, stride=2) * 3 + shapes.HEAD
        end = ITERATIONS_PER_EVENT * options.events
        cfg = shapes.cfg_text(layers, batch=4, width=48, height=48, max_batches=end)
        shapes.make_project(folder, 20, 4, cfg)
        runs.output_of(folder, *TRAIN.split())
        wanted, job = final.read_bytes(), Job(folder)
        shutil.rmtree(final.parent)
        try:
            for event in names:
                if not job.process:
                    job.start()
                job.read_until("hours left", random.randint(1, 8))
                print(event, flush=True)
                EVENTS[event](job)
                job.check_best()
            if not job.process:
                job.start()
            job.end(lambda: None, 0)
        finally:
            if job.process:
                job.process.kill()
        job.check_best()
        runs.output_of(folder, *TRAIN.split(), "-resume")  # a finished job exits with 0
        same = final.read_bytes() == wanted
    print(", ".join(f"{count} {event}" for event, count in Counter(names).most_common()))
    print(f"_best never got worse, and ends at {job.best:.3f}")
    print(f"_final equals an undisturbed run's: {runs.verdict(same)}")
    return int(not same)
