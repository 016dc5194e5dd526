"""The one entry to the benchmarks: python -m benchmarks [--data FOLDER] NAME [its options]"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from pathlib import Path

from benchmarks.harness import data

# Each name's module, whose `main` reads sys.argv and returns the exit status, and what it measures.
BENCHMARKS = {
    "iteration": ("iteration", "a training iteration, against Darknet's"),
    "training": ("training", "training's speed and memory, against torch's"),
    "loader": ("loader", "loading and augmenting, against Darknet's"),
    "augmentation": ("augmentation", "the distribution of samples, against Darknet's"),
    "accuracy": ("accuracy", "the mAP that each recipe reaches"),
    "update-cost": ("recipes.update_cost", "the optimiser's share of an iteration"),
    "scaling": ("scaling", "several replicas against one"),
    "memory": ("memory", "host memory in training and scoring"),
    "soak": ("soak", "one job through signals, restarts and outages"),
    "kills": ("kills", "checkpoints under SIGKILL"),
    "inference": ("inference", "the forward pass, against other runtimes"),
    "detection": ("cpu.detection", "pixels to boxes on real weights, against other runtimes"),
    "folder": ("cpu.folder", "a folder's images side by side, against one at a time"),
    "wine": ("cpu.wine", "a detection by Windows' build under Wine, against Linux's"),
    "shrink": ("shrinking", "the speed and mAP after `shrink`"),
    "int8": ("cpu.int8", "the official yolov4-tiny in int8: its mAP and speed"),
    "int8-accuracy": ("cpu.int8_accuracy", "the mAP that int8 loses"),
    "shared-cores": ("cpu.shared_cores", "the forward pass on a busy machine"),
    "startup": ("cpu.startup", "one photo from the shell, against an OpenCV script"),
    "serve": ("serve", "the HTTP service's speed and memory"),
    "tiles": ("tiles", "the mAP of -tile on large pictures"),
    "planted-faults": ("planted_faults", "how many wrong labels -review finds"),
    "init": ("conversion", "the time and memory of `init` on large sets"),
    "check": ("data_check", "the time and memory of checking large lists"),
    "gpu": ("gpu", "all that only a GPU can show"),
    "gpu-null": ("gpu_null", "the main job's launches and memory on a stand-in card"),
    "gpu-traffic": ("gpu_parts.traffic", "the bytes that a GPU step moves, counted on a CPU"),
}


def main() -> int:
    listing = "".join(f"  {name:16s}{summary}\n" for name, (_, summary) in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog=f"benchmarks:\n{listing}\nNAME --help gives a benchmark's own options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help=f"the data sets and weights of benchmarks/README.md (default: ${data.VARIABLE})",
    )
    parser.add_argument("name", metavar="NAME", choices=BENCHMARKS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args(sys.argv[1:] or ["--help"])
    # Benchmarks start processes in other folders, which must find the same data and checkout.
    if arguments.data:
        os.environ[data.VARIABLE] = str(arguments.data.resolve())
    paths = str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    sys.argv = [f"{parser.prog} {arguments.name}", *arguments.options]
    return importlib.import_module(f"benchmarks.{BENCHMARKS[arguments.name][0]}").main()


if __name__ == "__main__":
    sys.exit(main())
