"""`detector valid`: every detection on a list, in the formats of the public benchmarks."""

from __future__ import annotations

import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknetpy import system
from darknetpy.data.media.images import Pixels
from darknetpy.evaluation.batches import default_batch, in_shrinking_batches, read_ahead
from darknetpy.formats.atomic import atomic_write, make_folder
from darknetpy.formats.growing import JsonArray
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.formats.printable import printable
from darknetpy.infer.predict import Predictor, RawDetections, ResizedImage
from darknetpy.model.coco_classes import COCO_CATEGORY_IDS
from darknetpy.results.postprocess import DEFAULT_POSTPROCESS, PostprocessOptions, renumbered

logger = logging.getLogger(__name__)

THRESHOLD = 0.001
NMS_LIMIT = 0.6

Size = tuple[int, int]  # width and height


class ImageResults(NamedTuple):
    """One image's detections, a row for each box and class."""

    position: int  # of the image in its list
    size: Size
    corners: NDArray[np.float32]  # left, top, right, bottom in pixels, not clipped
    class_ids: NDArray[np.int32]
    scores: NDArray[np.float32]

    def clipped(self, origin: int = 0) -> NDArray[np.float32]:
        """The corners within the image. VOC counts pixels from 1."""
        low, high = np.hsplit(self.corners + origin, 2)
        return np.hstack([low.clip(origin), np.minimum(high, np.array(self.size, np.float32))])

    def rows(self) -> Iterator[tuple[int, float, list[float]]]:
        corners = self.clipped().tolist()
        return zip(self.class_ids.tolist(), self.scores.tolist(), corners, strict=True)


def detect_all(
    predictor: Predictor,
    paths: Sequence[Path],
    postprocess: PostprocessOptions = DEFAULT_POSTPROCESS,
) -> Iterator[ImageResults]:
    """Yield each readable image's results. As in Darknet, NMS works in pixels here."""
    readable = (
        (position, (image.shape[1], image.shape[0]), image)
        for position, image in enumerate(read_ahead(paths, predictor.channels))
        if image is not None
    )

    def detect(items: list[tuple[int, Size, ResizedImage]]) -> list[ImageResults]:
        positions, sizes, resized = zip(*items, strict=True)
        found = predictor.detect(resized, THRESHOLD, NMS_LIMIT, sizes)
        found = [renumbered(in_pixels, postprocess.renumbering) for in_pixels in found]
        return list(map(_image_results, positions, sizes, found))

    def detect_tiled(position: int, size: Size, image: Pixels) -> ImageResults:
        (found,) = replace(postprocess, nms=NMS_LIMIT).detect(predictor, [image], THRESHOLD)
        in_pixels = found.boxes * np.array(size * 2, np.float32)
        return _image_results(position, size, found._replace(boxes=in_pixels))

    if postprocess.tile:
        return itertools.starmap(detect_tiled, readable)
    resized = ((position, size, predictor.fit(image)) for position, size, image in readable)
    return in_shrinking_batches(detect, resized, default_batch(predictor.device))


def _image_results(position: int, size: Size, in_pixels: RawDetections) -> ImageResults:
    boxes, class_ids = in_pixels.scores.nonzero()
    centres, sides = np.hsplit(in_pixels.boxes[boxes], 2)
    corners = np.hstack([centres - sides / 2, centres + sides / 2]).astype(np.float32)
    scores = in_pixels.scores[boxes, class_ids]
    return ImageResults(position, size, corners, class_ids.astype(np.int32), scores)


def coco_image_ids(paths: Sequence[Path]) -> list[int]:
    """The numbers in the file names if they tell the images apart, else 1, 2, 3 and so on."""
    images = len(set(paths))
    # Darknet reads the number that a name starts with. COCO 2014's names end with theirs.
    for pattern in (r"^[0-9]{1,18}", r"[0-9]{1,18}$"):
        numbers = [int(match[0]) for path in paths if (match := re.search(pattern, path.stem))]
        if len(numbers) == len(paths) and len(set(numbers)) == images:
            return numbers
    logger.info(
        "The file names hold no distinct numbers, so image_id is the place in the list, from 1."
    )
    return list(range(1, len(paths) + 1))


def _distinct(names: Sequence[str], what: str) -> list[str]:
    """Names that occur twice get their place as an ending, so that no result is lost."""
    counts = Counter(map(str.casefold, names))  # as some file systems compare them
    if twice := {name for name in names if counts[name.casefold()] > 1}:
        logger.warning(
            "Several %s are named %s, so each gets its place in the list, from 0, as an ending.",
            what, printable(min(twice)),
        )  # fmt: skip
    return [name if name not in twice else f"{name}_{i}" for i, name in enumerate(names)]


def _write_lines(path: Path, lines: Iterable[str]) -> Path:
    refuse_overwriting(path)
    with atomic_write(path) as file:
        file.writelines(line.encode(errors="surrogateescape") for line in lines)
    return path


def _json_array(elements: Iterable[dict[str, object]]) -> Iterator[str]:
    """Yield a JSON array with an element a line, like Darknet's, for scripts that read lines."""
    array = JsonArray(comma=",")
    yield from (array.piece(json.dumps(item, separators=(", ", ":"))) for item in elements)
    yield f"{array.end}\n"


def _rounded(*values: float) -> list[float]:
    return [round(value, 6) for value in values]


def _numbers(*values: float) -> str:
    return " ".join(f"{value:f}" for value in values)


@dataclass(frozen=True)
class ResultFiles:
    """Each method writes one format, under Darknet's name unless `stem` is given."""

    folder: Path
    stem: str | None
    images: Sequence[Path]
    names: Sequence[str]

    def voc(self, results: Iterable[ImageResults]) -> Path:
        ids = self._image_names()
        parts = [np.zeros((0, 7))]
        parts += [
            np.column_stack([np.full(len(image.scores), image.position), image.class_ids,
                             image.scores, image.clipped(origin=1)])
            for image in results
        ]  # fmt: skip
        table = np.concatenate(parts)
        stem = self.stem or "comp4_det_test_"
        names = _distinct(
            [re.sub(system.UNFIT_FOR_NAMES, "_", name) for name in self.names], "classes"
        )
        for class_id, name in enumerate(names):
            rows = map(np.ndarray.tolist, table[table[:, 1] == class_id])
            lines = (f"{ids[int(row[0])]} {_numbers(*row[2:])}\n" for row in rows)
            _write_lines(self.folder / f"{stem}{name}.txt", lines)
        return self.folder / f"{stem}*.txt"

    def coco(self, results: Iterable[ImageResults]) -> Path:
        ids = coco_image_ids(self.images)
        is_coco = len(self.names) == len(COCO_CATEGORY_IDS) and self.names[0] == "person"
        is_coco = is_coco and self.names[-1] == "toothbrush"  # some between have two spellings
        elements = (
            {
                "image_id": ids[image.position],
                "category_id": COCO_CATEGORY_IDS[class_id] if is_coco else class_id + 1,
                "bbox": _rounded(left, top, right - left, bottom - top),
                "score": round(score, 6),
            }
            for image in results
            for class_id, score, (left, top, right, bottom) in image.rows()
        )
        path = self.folder / f"{self.stem or 'coco_results'}.json"
        return _write_lines(path, _json_array(elements))

    def bdd(self, results: Iterable[ImageResults]) -> Path:
        ids = self._image_names()
        elements = (
            {
                "name": ids[image.position],
                "category": self.names[class_id],
                "bbox": _rounded(*corners),
                "score": round(score, 6),
            }
            for image in results
            for class_id, score, corners in image.rows()
        )
        path = self.folder / f"{self.stem or 'bdd_results'}.json"
        return _write_lines(path, _json_array(elements))

    def imagenet(self, results: Iterable[ImageResults]) -> Path:
        lines = (
            f"{image.position + 1} {class_id + 1} {_numbers(score, *corners)}\n"
            for image in results
            for class_id, score, corners in image.rows()
        )
        return _write_lines(self.folder / f"{self.stem or 'imagenet-detection'}.txt", lines)

    def kitti(self, results: Iterable[ImageResults]) -> Path:
        ids, names = self._image_names(), ["_".join(name.split()) for name in self.names]
        folder = make_folder(self.folder / (self.stem or "kitti_results") / "data")
        unknown = "-1 -1 -1 -1000 -1000 -1000 -10"  # KITTI's fields for three dimensions
        for image in results:
            lines = (
                f"{names[class_id]} -1 -1 -10 {_numbers(*corners)} {unknown} {score:f}\n"
                for class_id, score, corners in image.rows()
            )
            _write_lines(folder / f"{ids[image.position]}.txt", lines)
        return folder

    def _image_names(self) -> list[str]:
        return _distinct([image.stem for image in self.images], "images")


# By the value of `eval` in the .data file. Each returns where the results are.
FORMATS: dict[str, Callable[[ResultFiles, Iterable[ImageResults]], Path]] = {
    "voc": ResultFiles.voc,
    "coco": ResultFiles.coco,
    "imagenet": ResultFiles.imagenet,
    "kitti": ResultFiles.kitti,
    "bdd": ResultFiles.bdd,
}
