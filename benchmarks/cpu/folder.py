"""`detect` on a folder, whose images are worked on side by side, and on the same one at a time.

Paths on standard input are taken one at a time. Both ways must print the same boxes.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.harness import data, runs
from darknetpy.formats.lists import images_in
from darknetpy.paths import shipped

ROUNDS = 2
FASTEST = "weights/yolo-fastest/yolo-fastest-1.1"
TINY = "weights/yolov4-tiny/yolov4-tiny"


def detect(model: list[Path], folder: Path, as_list: bool) -> tuple[list[object], float]:
    """Return each image's objects, and the seconds of the whole command."""
    paths = "".join(f"{path}\n" for path in images_in(folder))
    words = [*runs.DARKNETPY, "detect", *model, *[folder] * (not as_list), "-jsonl", "-nogpu"]
    began = time.perf_counter()
    done = subprocess.run(words, input=paths, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - began
    return [json.loads(line)["objects"] for line in done.stdout.splitlines()], seconds


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    folder, slower = data.find("aquarium"), False
    tiny = [
        shipped("cfg") / "yolov4-tiny.cfg",
        data.find("weights/yolov4-tiny/yolov4-tiny.weights"),
    ]
    for model in tiny, [data.find(f"{FASTEST}.{kind}") for kind in ("cfg", "weights")]:
        found, times = zip(*(detect(model, folder, x) for x in [True, False] * ROUNDS), strict=True)
        if not any(found[0]) or any(other != found[0] for other in found):
            raise SystemExit("the two ways find other boxes")
        singly, together = (len(found[0]) / statistics.median(times[i::2]) for i in (0, 1))
        print(
            f"{model[0].stem:17s}{together:6.1f} images/s, and {singly:.1f} one at a time: "
            f"{together / singly:.2f} times; target 1: {runs.verdict(together > singly)}"
        )
        slower |= together <= singly
    return int(slower)
