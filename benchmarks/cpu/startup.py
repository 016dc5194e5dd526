"""One photo from the shell: `darknetpy detector test` against a bare OpenCV 4 script.

    pip install --target cv4 --no-deps "opencv-python-headless<5"
    python -m benchmarks --data FOLDER startup --opencv4 cv4

Each run is a new process, timed from its start to its exit. darknetpy also draws and saves the
picture, which the script does not.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import data, runs

TIME_TARGET = 2.0  # times the script's
MEMORY_TARGET = 150e6  # bytes
SURE = 50  # percent: the two resize differently, so fainter detections may differ

DEFAULT_FILES = {
    "cfg": "weights/yolo-fastest/yolo-fastest-1.1.cfg",
    "weights": "weights/yolo-fastest/yolo-fastest-1.1.weights",
    "names": "weights/yolo-fastest/coco.names",
    "photo": "images/dog.jpg",
}
OPENCV_SCRIPT = """
import sys, cv2
cfg, weights, names, photo = sys.argv[1:]
names = open(names).read().splitlines()
model = cv2.dnn.DetectionModel(weights, cfg)
model.setInputScale(1 / 255).setInputSwapRB(True).setInputSize(%d, %d)
for class_id, score, box in zip(*model.detect(cv2.imread(photo), 0.25, 0.45)):
    print(f"{names[class_id]}: {score:.0%%}")
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    found: list[tuple[str, int]]  # each detection's class and percentage


def run_once(command: list[object], folder: Path, environment: dict[str, str]) -> Run:
    began = time.perf_counter()
    with subprocess.Popen(
        [*map(str, command)],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise SystemExit(f"{command[:4]} failed:\n{output[-2000:]}")
    found = [(name, int(score)) for name, score in re.findall(r"(?m)^(.+): (\d+)%$", output)]
    return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), found)


def check_agreement(ours: Run, theirs: Run) -> None:
    """Each finds every class that the other is sure of."""
    for one, other in ((ours, theirs), (theirs, ours)):
        sure = {name for name, score in one.found if score >= SURE}
        if not sure or not sure <= {name for name, _ in other.found}:
            raise SystemExit(f"the detections differ: {ours.found} and {theirs.found}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opencv4", type=Path, required=True, help="a folder with OpenCV 4's cv2")
    for name, path in DEFAULT_FILES.items():
        parser.add_argument(f"--{name}", type=Path, help=f"by default the data folder's {path}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    files = cfg, weights, names, photo = [
        (getattr(options, name) or data.find(path)).resolve()
        for name, path in DEFAULT_FILES.items()
    ]
    # Read without darknetpy: a child's peak memory starts from this process's.
    text = cfg.read_text()
    size = [int(re.findall(rf"(?m)^{key}\s*=\s*(\d+)", text)[0]) for key in ("width", "height")]
    contenders = {
        "darknetpy": (
            [*runs.DARKNETPY, "detector", "test", "obj.data", cfg, weights, photo, "-dont_show"],
            dict(os.environ),
        ),
        "OpenCV 4": (
            [sys.executable, "-c", OPENCV_SCRIPT % tuple(size), *files],
            {**os.environ, "PYTHONPATH": str(options.opencv4.resolve())},
        ),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "obj.data").write_text(f"names = {names}\n")

        def one_round() -> list[Run]:
            return [run_once(command, folder, env) for command, env in contenders.values()]

        check_agreement(*one_round())  # which also builds the kernels and warms the caches
        rounds = [one_round() for _ in range(options.rounds)]
    seconds, peaks = [], []
    for label, own in zip(contenders, zip(*rounds, strict=True), strict=True):
        seconds.append(statistics.median(run.seconds for run in own))
        peaks.append(max(run.peak_bytes for run in own))
        print(f"{label:10s} {seconds[-1]:.3f} s  {peaks[-1] / 1e6:.0f} MB")
    ratio = seconds[0] / seconds[1]
    met = ratio <= TIME_TARGET, peaks[0] < MEMORY_TARGET
    print(f"{ratio:.2f} times the script's time; target {TIME_TARGET}: {runs.verdict(met[0])}")
    print(f"Memory under {MEMORY_TARGET / 1e6:.0f} MB: {runs.verdict(met[1])}")
    return 0 if all(met) else 1
