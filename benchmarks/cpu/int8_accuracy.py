"""The mAP that int8 loses, as `darknetpy calibrate` reports it.

    python -m benchmarks.cpu.int8_accuracy --cards TRAINED.weights

The weights for --cards are those of recipes/cards-mini.cfg, trained on data/cards.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from benchmarks.harness import runs

MOST_LOSS = 0.015
_WEIGHTS = runs.SHARED / "data/weights"
COCO_MODELS = {
    "yolo-fastest/yolo-fastest-1.1.cfg": "yolo-fastest/yolo-fastest-1.1.weights",
    "yolo-fastest/yolo-fastest-1.1-xl.cfg": "yolo-fastest/yolo-fastest-1.1-xl.weights",
    "yolo-lite/trial6.cfg": "yolo-lite/trial6_653550.weights",
}


def loses_little(data: Path, cfg: Path, weights: Path) -> bool:
    with runs.scratch_copy(data.parent) as folder:
        (folder / "net.weights").symlink_to(weights.resolve())
        output = runs.output_of(folder, "calibrate", data.name, cfg, "net.weights")
    found = re.search(r"mAP@0.50: (\S+) in float32, (\S+) in int8", output)
    assert found, output
    loss = float(found[1]) - float(found[2])
    print(cfg.stem, *output.splitlines()[1:], sep="\n  ")
    print(f"  loses {loss:.4f}; target {MOST_LOSS}: {runs.verdict(loss <= MOST_LOSS)}", flush=True)
    return loss <= MOST_LOSS


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cards", type=Path)
    options, coco = parser.parse_args(), runs.SHARED / "data/coco-mini/coco.data"
    jobs = [(coco, _WEIGHTS / cfg, _WEIGHTS / weights) for cfg, weights in COCO_MODELS.items()]
    if options.cards:
        cfg = runs.SHARED / "recipes/cards-mini.cfg"
        jobs.append((runs.SHARED / "data/cards/obj.data", cfg, options.cards))
    else:
        print("The cards are left out: give --cards.")
    return int(sum(not loses_little(*job) for job in jobs) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
