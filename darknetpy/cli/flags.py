"""Every flag of every command."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from darknetpy.train.options import SYNC_MODES


@dataclass(frozen=True)
class Flag:
    name: str  # as Darknet spells it
    help: str
    value: str = ""  # its name in the help; empty for a switch
    convert: Callable[[str], Any] = str  # raises ValueError with what was expected
    repeats: bool = False


def number(low: float, high: float = math.inf) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and low <= value <= high):
            span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise ValueError(f"a number {span}")
        return value

    return convert


def integer(low: int, high: int = 2**63 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not low <= int(text) <= high:
            span = f"of {low} or more" if high == 2**63 - 1 else f"from {low} to {high}"
            raise ValueError(f"a whole number {span}")
        return int(text)

    return convert


def choice(*words: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(" or ".join(words))
        return text.lower()

    return convert


def device(text: str) -> str:
    if not re.fullmatch(r"cpu|-1|[0-9]{1,4}", name := text.strip().lower()):
        raise ValueError("a GPU's number, or cpu")
    return "cpu" if name == "-1" else name


def devices(text: str) -> list[str]:
    try:
        return [device(one) for one in text.split(",")]
    except ValueError:
        raise ValueError("GPU numbers or cpu with commas between, such as 0,1") from None


def byte_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([mgt])(?:i?b)?", text.lower())
    if not match or not float(match[1]):
        raise ValueError("a size with its unit, such as 8G or 500M")
    return int(float(match[1]) * 1024 ** (2 + "mgt".index(match[2])))


def assignment(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise ValueError("key=value, such as batch=64")
    return key, value


_FRACTION = number(0, 1)

FLAGS = (
    Flag("gpus", "devices, one replica on each, such as 0,1 or cpu,cpu", "LIST", devices),
    Flag("i", "the device: a GPU's number, or cpu (default: GPU 0, else the CPU)", "N", device),
    Flag("nogpu", "use the CPU"),
    Flag(
        "set", "override a key of the cfg's [net]; may be repeated", "KEY=VALUE", assignment, True
    ),
    Flag("dont_show", "open no window"),
    Flag("verbose", "accepted for hank-ai's scripts; changes nothing"),
    Flag("thresh", "the lowest score that counts as a detection (default .25)", "X", _FRACTION),
    Flag("iou_thresh", "the IoU above which a detection is right (default .5)", "X", _FRACTION),
    Flag("letter_box", "keep the image's aspect ratio instead of stretching it"),
    # Training
    Flag("map", "score the validation list while training, and keep _best.weights"),
    Flag(
        "mAP_epochs",
        "epochs between scores (default 4, and 100 iterations at least)",
        "N",
        integer(1),
    ),
    Flag("map_every", "iterations between scores; implies -map", "N", integer(1)),
    Flag("map_device", "score a snapshot there while training goes on; implies -map", "N", device),
    Flag("clear", "count iterations from 0, whatever the weights have seen"),
    Flag("seed", "make the run repeatable (default: drawn, and shown)", "N", integer(0)),
    Flag("save_weights", "iterations between numbered weights files", "N", integer(1)),
    Flag(
        "sync",
        "weights (Darknet's, default) or exact (one device's result)",
        "MODE",
        choice(*SYNC_MODES),
    ),
    Flag(
        "sync_every",
        "steps between averages of the weights (default 4 / gcd(4, devices))",
        "K",
        integer(1),
    ),
    Flag(
        "lr_scale", "multiply the rate by this instead of by the number of devices", "X", number(0)
    ),
    Flag(
        "stall_timeout",
        "end a run after this long without progress (default 300; 0: never)",
        "S",
        number(0),
    ),
    Flag(
        "memory_budget", "the most memory that each device may use, such as 8G", "SIZE", byte_size
    ),
    Flag("auto_subdivisions", "use the fewest subdivisions that fit in the memory"),
    Flag("rotate", "turn each image by up to this angle, either way", "DEGREES", number(0, 180)),
    Flag("tensorboard", "also log the run to this folder, for TensorBoard", "DIR"),
    Flag("chart", "accepted for Darknet's scripts; a resumed run's chart is whole anyway", "PNG"),
    # Scoring and detecting
    Flag("coco", "also give COCO's AP and AR, over IoU .5 to .95"),
    Flag("plots", "draw the precision-recall curves and the confusion matrix there", "DIR"),
    Flag(
        "points", "recall levels of AP: 0 for the area (default), 11 or 101", "N", integer(0, 10**6)
    ),
    Flag("ext_output", "print each box's position and size"),
    Flag("out", "write the results to this file", "FILE"),
    Flag("hier", "the threshold in a class tree (default .5)", "X", _FRACTION),
)
