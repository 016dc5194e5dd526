"""Label Studio's JSON, JSON-MIN and CSV: one file for a project, in per cent of each image."""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator
from pathlib import Path

from darknetpy.data.sets.annotations.geometry import Corners, around, centred, number, turned
from darknetpy.data.sets.annotations.records import (
    AnnotatedImage,
    AnnotationFile,
    JsonObject,
    as_object,
    objects_in,
    stated_size,
)
from darknetpy.errors import DarknetError
from darknetpy.formats.lists import IMAGE_SUFFIXES

_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
_SIZE_KEYS = ("original_width", "original_height")
_CHANNELS = 4  # A brush's mask is RGBA.


def is_task(entry: JsonObject) -> bool:
    results = entry.keys() & {"annotations", "completions", "predictions"}
    return bool((results and isinstance(entry.get("data"), dict)) or _short_regions(entry))


def read_label_studio(tasks: list[JsonObject], path: Path) -> AnnotationFile | None:
    """Return None for a project without regions, such as one that classifies."""
    file = AnnotationFile(path, "Label Studio's export", of_one_image=False)
    file.in_fractions = file.upright = True
    for task in tasks:
        is_full = isinstance(task.get("data"), dict)
        data = task["data"] if is_full else task
        results, guessed = _results(task, path) if is_full else (_short_results(task), False)
        if results is None:
            continue
        regions = _regions(results)
        image = AnnotatedImage(_image_of(data, regions, path), guessed=guessed)
        file.images.append(image)
        for region in regions:
            if "rle" in region or "points" in region or "radiusX" in region or "height" in region:
                file.add(image, _class_of(region), _corners, region)
                file.outlines += "height" not in region
            elif region.keys() & {"x", "vertices"}:
                file.skip(image, "point or line")
            elif _SIZE_KEYS[0] in region and any(key.endswith("labels") for key in region):
                file.skip(image, "region of another kind")
    return file if any(x.names or x.incomplete or x.guessed for x in file.images) else None


def _results(task: JsonObject, path: Path) -> tuple[list[JsonObject] | None, bool]:
    """Return the results that count for a task, if it was done, and whether they are a model's."""
    key = "completions" if "completions" in task else "annotations"
    annotations = objects_in(task.get(key), key, path)
    if done := [x for x in annotations if not (x.get("was_cancelled") or x.get("skipped"))]:
        # Of several people's, the one that is marked as the truth; else the latest.
        best = max(
            done[::-1], key=lambda x: (bool(x.get("ground_truth")), str(x.get("updated_at")))
        )
        results = objects_in(best.get("result"), "result", path)
        return results, bool(results) and all(x.get("origin") == "prediction" for x in results)
    predictions = task.get("predictions")
    latest = predictions[-1] if isinstance(predictions, list) and predictions else None
    if not annotations and isinstance(latest, dict):  # An export may hold only their ids.
        return objects_in(latest.get("result"), "result", path), True
    return None, False


def _short_regions(task: JsonObject) -> list[JsonObject]:
    lists = (value for value in task.values() if isinstance(value, list))
    return [x for values in lists for x in values if _SIZE_KEYS[0] in as_object(x)]


def _short_results(task: JsonObject) -> list[JsonObject] | None:
    """JSON-MIN does not tell a skipped task from an empty one, so only those with regions count."""
    return [{"value": region} for region in _short_regions(task)] or None


def _regions(results: list[JsonObject]) -> list[JsonObject]:
    """Join the results of one id: a shape and its labels may be written apart."""
    regions: dict[object, JsonObject] = {}
    for place, result in enumerate(results):
        value = as_object(result.get("value"))
        key = result["id"] if isinstance(result.get("id"), str) else place
        # Scripts that import boxes may give all of them one id.
        if any(regions.get(key, value).get(x) != value.get(x) for x in ("x", "y", "points")):
            key = place if value.keys() & {"x", "points"} else key
        regions.setdefault(key, {}).update(result | value)
    return list(regions.values())


def _image_of(data: JsonObject, regions: list[JsonObject], path: Path) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    images = [x for x in texts.values() if any(end in x.lower() for end in IMAGE_SUFFIXES)]
    targets = {str(x.get("to_name", "image")) for x in regions if "original_width" in x}
    if len(targets) > 1 or any("item_index" in region for region in regions):
        message = "its tasks have several images each. Export a project with one image a task."
        raise DarknetError(message, path)
    named = texts.get(next(iter(targets), "image"))
    return named or (images[0] if len(images) == 1 else texts.get("image", ""))


def _class_of(region: JsonObject) -> object:
    for key in (*_CLASS_KEYS, "choices"):
        if isinstance(labels := region.get(key), list) and labels:
            return labels[0]
    return None


def _corners(region: JsonObject) -> Corners:
    """Return fractions. A shape is turned in pixels, since the image's sides differ."""
    size = stated_size(*map(region.get, _SIZE_KEYS))
    degrees = number(region.get("rotation") or 0)
    if not size and (degrees or "rle" in region):
        raise ValueError("its image's size is missing")
    width, height = size or (100, 100)

    def in_pixels(across: str, down: str) -> tuple[float, float]:
        return number(region[across]) * width / 100, number(region[down]) * height / 100

    if "rle" in region:
        box = around(_ends_of_runs(region["rle"], int(width), int(height)))
    elif "points" in region:
        left, top, right, bottom = around(region["points"])
        return left / 100, top / 100, right / 100, bottom / 100
    elif "radiusX" in region:  # Its x and y are the centre.
        box = centred(*in_pixels("x", "y"), *map(abs, in_pixels("radiusX", "radiusY")))
        box = turned(box, degrees, ellipse=True)
    else:  # A rectangle is turned about its top left corner.
        start, turn = complex(*in_pixels("x", "y")), cmath.rect(1, math.radians(degrees))
        w, h = in_pixels("width", "height")
        points = (start + turn * complex(x, y) for x in (0, w) for y in (0, h))
        box = around((point.real, point.imag) for point in points)
    return box[0] / width, box[1] / height, box[2] / width, box[3] / height


def _ends_of_runs(rle: list[int], width: int, height: int) -> Iterator[tuple[int, int]]:
    """Yield the corners around each painted run of a brush's mask.

    Its bits are the count of values, their width, four widths of a run's length, and the runs.
    """
    if not isinstance(rle, list):
        raise TypeError
    bits, read = "".join(f"{byte:08b}" for byte in bytes(rle)), 0

    def take(count: int) -> int:
        nonlocal read
        if (read := read + count) > len(bits):
            raise ValueError("its mask is cut short")
        return int(bits[read - count : read], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != width * height * _CHANNELS:
        raise ValueError("its mask has another size than its image")
    place = 0
    while place < total:
        repeated, length = take(1), take(length_bits[take(2)]) + 1
        for run in [length] if repeated else [1] * length:
            if take(value_bits):
                top, left = divmod(place // _CHANNELS, width)
                bottom, right = divmod((place + run - 1) // _CHANNELS, width)
                yield (left if top == bottom else 0), top
                yield (right + 1 if top == bottom else width), bottom + 1
            place += run
