"""The mAP that int8 loses with `calibrate`'s defaults, for several trained networks.

python -m benchmarks --data FOLDER int8-accuracy
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from benchmarks.harness import data, runs

MOST_LOSS = 0.015
# Each one's .data file, cfg and weights in the data folder. The first cfg is shipped.
MODELS = {
    "yolov4-tiny": ("coco-mini/coco.data", None, "yolov4-tiny/yolov4-tiny.weights"),
    **{
        name: ("coco-mini/coco.data", f"yolo-fastest/{name}.cfg", f"yolo-fastest/{name}.weights")
        for name in ("yolo-fastest-1.1", "yolo-fastest-1.1-xl")
    },
    "yolo-lite": ("coco-mini/coco.data", "yolo-lite/trial6.cfg", "yolo-lite/trial6_653550.weights"),
    "aquarium": ("aquarium/obj.data", "aquarium/aquarium.cfg", "aquarium/aquarium.weights"),
}


def loses_little(name: str, lists: Path, cfg: Path | str, weights: Path) -> bool:
    with runs.scratch_copy(lists.parent) as folder:
        (folder / "net.weights").symlink_to(weights)
        output = runs.output_of(folder, "calibrate", lists.name, cfg, "net.weights")
    found = re.search(r"mAP@0.50: (\S+) in float32, (\S+) in int8", output)
    assert found, output
    loss = float(found[1]) - float(found[2])
    print(name, *output.splitlines()[1:], sep="\n  ")
    print(f"  loses {loss:.4f}; target {MOST_LOSS}: {runs.verdict(loss <= MOST_LOSS)}", flush=True)
    return loss <= MOST_LOSS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    missed = False
    for name in parser.parse_args().models:
        lists, cfg, weights = MODELS[name]
        files = data.find(f"weights/{cfg}") if cfg else name, data.find(f"weights/{weights}")
        missed |= not loses_little(name, data.find(lists), *files)
    return int(missed)
