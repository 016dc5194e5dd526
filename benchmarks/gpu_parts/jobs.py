"""The parts of `benchmarks gpu` that train from the command line, as a user would."""

from __future__ import annotations

import json
import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from benchmarks import shapes
from benchmarks.gpu_parts.setting import Setting
from benchmarks.harness import runs
from darknetpy.paths import shipped

TRAIN = "detector", "train", "obj.data", "net.cfg", "-dont_show"
DEMO_MAP = 0.8
BF16_LOSS = 0.02  # of mAP, at most
WAITING = 0.1  # the share of the time that a run may wait for data
_FALLBACK = re.compile(r".*(?:reference|without CUDA graphs|cuDNN runs|failed).*")


class Trained(NamedTuple):
    began: float
    events: list[dict[str, Any]]  # of the run's log
    fallbacks: list[str]  # the warnings of fast paths that gave way

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] == kind]

    @property
    def score(self) -> float:
        return self.of_kind("score")[-1]["score"]


def train(folder: Path, *flags: object) -> Trained:
    began, command = time.time(), [*runs.DARKNETPY, *TRAIN, *map(str, flags)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"training failed:\n{done.stderr[-3000:]}")
    lines = (folder / "backup/net_log.jsonl").read_text().splitlines()
    return Trained(began, list(map(json.loads, lines)), _FALLBACK.findall(done.stderr))


def shapes_project(setting: Setting, model: str, **keys: object) -> dict[str, str]:
    """Writes a project for a shipped cfg, and returns the keys of [net] to set."""
    cfg = (shipped("cfg") / f"{model}.cfg").read_text()
    cfg = cfg.replace("classes=80", "classes=3").replace("filters=255", "filters=24")
    shapes.make_project(setting.folder, *setting.pick((640, 200), (20, 8)), cfg)
    size = setting.pick({"batch": 64}, {"batch": 4, "width": 64, "height": 64})
    return {key: str(value) for key, value in {**size, **keys}.items()}


def as_flags(keys: dict[str, str]) -> list[str]:
    return [f"-set={key}={value}" for key, value in keys.items()]


def _make_photo_sized(folder: Path) -> None:
    """640x480, with enough grain to take as long to decode as a photo."""
    grain = np.random.default_rng(0).integers(0, 12, (480, 640, 3), np.uint8)

    def enlarge(path: Path) -> None:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
        assert image is not None
        larger = cv2.add(cv2.resize(image, (640, 480)), grain)
        path.write_bytes(cv2.imencode(".jpg", larger, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())

    with ThreadPoolExecutor() as pool:
        list(pool.map(enlarge, folder.glob("images/*.jpg")))


def _judge_fallbacks(setting: Setting, fallbacks: list[str]) -> None:
    setting.judge(f"fallbacks: {fallbacks or 'none'}", not fallbacks)


def main_job(setting: Setting, recipe: str = "darknet") -> None:
    """yolov4-tiny at 416 with batch=64, on JPEGs through the loader, with -map."""
    length, warm_up = setting.pick((600, 50), (6, 1))
    schedule = {"max_batches": length, "burn_in": length // 6}
    steps = f"{length * 4 // 6},{length * 5 // 6}"
    keys = shapes_project(setting, "yolov4-tiny", subdivisions=1, steps=steps, **schedule)
    _make_photo_sized(setting.folder)
    flags = "-recipe", recipe, "-precision", setting.precision, "-map_every", length // 2
    run = train(setting.folder, *as_flags(keys), *flags, "-seed", 1, "-gpus", setting.gpus(0))
    stepped = run.of_kind("step")
    first, last = stepped[warm_up - 1], stepped[length // 2 - 2]  # before the first score
    rate = (last["images"] - first["images"]) / max(last["time"] - first["time"], 1e-3)
    start, whole = stepped[0]["time"] - run.began, run.events[-1]["time"] - run.began
    setting.note(
        f"{setting.precision}, {recipe} recipe: {rate:.0f} images/s, first step after {start:.1f} "
        f"s, {length} iterations and two scores in {whole:.1f} s, mAP {run.score:.3f}",
        images_per_second=rate,
        seconds_to_first_step=start,
        seconds=whole,
        map=run.score,
    )
    waiting = last["waiting_share"]
    finding = f"it waits for data {waiting:.0%} of the time, at most {WAITING:.0%}"
    setting.judge(finding, waiting <= WAITING, waiting_share=waiting)
    _judge_fallbacks(setting, run.fallbacks)


def _demo_project(setting: Setting, folder: Path, **keys: object) -> None:
    trial = {"max_batches": 4, "batch": 4, "burn_in": 1}
    shapes.make_project(
        folder, *setting.pick((400, 200), (20, 8)), shapes.cfg_text(**setting.pick(keys, trial))
    )


def bf16_accuracy(setting: Setting) -> None:
    """The demo in bf16 and in TF32, with the same seeds, all on the card at once."""
    precisions = [setting.settled(name) for name in ("tf32", "bf16")]
    seeds = range(1, setting.pick(4, 2))

    def score(job: tuple[int, int]) -> float:
        which, seed = job
        _demo_project(setting, folder := setting.folder / f"{which}-{seed}")
        flags = "-precision", precisions[which], "-seed", seed, "-map_every", 10**6
        return train(folder, *flags, "-gpus", setting.gpus(0)).score

    with ThreadPoolExecutor(setting.pick(2 * len(seeds), 1)) as pool:
        found = list(pool.map(score, [(which, seed) for which in (0, 1) for seed in seeds]))
    full, low = found[: len(seeds)], found[len(seeds) :]
    means = statistics.mean(full), statistics.mean(low)
    finding = "mean mAP {:.3f} in tf32 and {:.3f} in bf16".format(*means)
    met = means[1] >= means[0] - BF16_LOSS
    setting.judge(f"{finding}, at most {BF16_LOSS} lower", met, tf32=full, bf16=low)


def demo(setting: Setting) -> None:
    """Two replicas on one card."""
    # They take half the steps, too few to reach the target on the demo's own schedule.
    _demo_project(setting, setting.folder, max_batches=1600, steps="1200,1440", burn_in=100)
    run = train(setting.folder, "-gpus", setting.gpus(0, 0), "-map", "-lr_scale", 1, "-seed", 1)
    scored = "detector", "map", "obj.data", "net.cfg", "backup/net_final.weights"
    output = runs.output_of(setting.folder, *scored, "-gpus", setting.gpus(0))
    score = float(re.findall(r"\(mAP@0\.50\) = ([\d.]+)", output)[-1])
    setting.judge(f"mAP {score:.3f}, target {DEMO_MAP}", score >= DEMO_MAP, map=score)
    _judge_fallbacks(setting, run.fallbacks)
