"""Time and memory of `init` on annotations, up to the size of COCO's training set.

    python -m benchmarks init [--format coco] [--images 118287]

Both must grow linearly: from a quarter of the images to all of them, by at most 5 times. Every
image is a small picture of its own, with 7 boxes of 80 classes. In COCO's format each box also has
an outline, which makes the JSON as large as COCO's.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness.runs import DARKNETPY, verdict

COCO_IMAGES, BOXES, CLASSES = 118_287, 7, 80
WIDTH, HEIGHT = 64, 48
MOST_GROWTH = 5
OUTLINE = json.dumps([[round(100 + 3.17 * step, 2) for step in range(56)]])

Objects = list[tuple[int, float, float, float, float]]  # class, left, top, width, height


def scenes(count: int) -> Iterator[tuple[int, Objects]]:
    """Yield the same objects for an image whatever the count."""
    rng = np.random.default_rng(0)
    for number in range(count):
        classes, boxes = rng.integers(CLASSES, size=BOXES), rng.uniform(3, 23, (BOXES, 4)).round(2)
        yield number, [(c, *box) for c, box in zip(classes.tolist(), boxes.tolist(), strict=True)]


def write_coco(folder: Path, count: int) -> None:
    size = {"width": WIDTH, "height": HEIGHT}
    images = [{"id": n, "file_name": f"{n}.jpg", **size} for n in range(count)]
    names = [{"id": c + 1, "name": f"kind {c}"} for c in range(CLASSES)]
    with (folder / "instances.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": names})[:-1] + ', "annotations": [')
        for number, objects in scenes(count):
            file.write(", " * bool(number))
            entries = (
                f'{{"segmentation": {OUTLINE}, "area": {box[2] * box[3]:.2f}, "iscrowd": 0, '
                f'"image_id": {number}, "bbox": {box}, "category_id": {class_id + 1}, '
                f'"id": {BOXES * number + place}}}'
                for place, (class_id, *box) in enumerate(objects)
            )
            file.write(", ".join(entries))
        file.write("]}")


def write_cvat(folder: Path, count: int) -> None:
    with (folder / "annotations.xml").open("w") as file:
        file.write("<annotations>\n")
        for number, objects in scenes(count):
            file.write(f'<image name="{number}.jpg" width="{WIDTH}" height="{HEIGHT}">\n')
            file.writelines(
                f'<box label="kind {c}" xtl="{x}" ytl="{y}" xbr="{x + w:.2f}" ybr="{y + h:.2f}"/>\n'
                for c, x, y, w, h in objects
            )
            file.write("</image>\n")
        file.write("</annotations>\n")


def write_voc(folder: Path, count: int) -> None:
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    for number, objects in scenes(count):
        body = "".join(
            f"<object><name>kind {c}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w:.2f}</xmax><ymax>{y + h:.2f}</ymax></bndbox></object>\n"
            for c, x, y, w, h in objects
        )
        (folder / f"{number}.xml").write_text(f"<annotation>{size}\n{body}</annotation>\n")


def write_labelme(folder: Path, count: int) -> None:
    for number, objects in scenes(count):
        shapes = [
            {"label": f"kind {c}", "shape_type": "rectangle", "points": [[x, y], [x + w, y + h]]}
            for c, x, y, w, h in objects
        ]
        (folder / f"{number}.json").write_text(json.dumps({"shapes": shapes}))


WRITERS = {"coco": write_coco, "cvat": write_cvat, "voc": write_voc, "labelme": write_labelme}


def make_set(folder: Path, count: int, kind: str) -> None:
    rng = np.random.default_rng(1)
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        pixels = cv2.resize(rng.integers(0, 256, (6, 8), np.uint8), (WIDTH, HEIGHT))
        (folder / f"images/{number}.jpg").write_bytes(cv2.imencode(".jpg", pixels)[1])
    WRITERS[kind](folder, count)


def measure(folder: Path, count: int) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of a whole process, whose result is checked."""
    command = [*DARKNETPY, "init", str(folder), str(folder / "project")]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or f"{count * BOXES:,} boxes in {count:,} images" not in output:
        raise SystemExit(f"init failed or miscounted:\n{output}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=WRITERS, default="coco")
    parser.add_argument("--images", type=int, default=COCO_IMAGES)
    options = parser.parse_args()
    results = []
    for count in (options.images // 4, options.images):
        with tempfile.TemporaryDirectory() as name:
            make_set(folder := Path(name), count, options.format)
            stored = sum(path.stat().st_size for path in folder.glob("*.*")) / 2**20
            results.append(measure(folder, count))
        seconds, megabytes = results[-1]
        print(f"{count:9,} images, {stored:4.0f} MB of annotations:", end=" ")
        print(f"{seconds:5.1f} CPU seconds, {megabytes:5.0f} MB", flush=True)
    time, memory = np.divide(results[1], results[0])
    met = bool(max(time, memory) <= MOST_GROWTH)
    print(f"4 times the images: {time:.1f} times the time, {memory:.1f} the memory: {verdict(met)}")
    return 0 if met else 1
