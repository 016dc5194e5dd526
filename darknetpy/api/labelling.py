"""`label`, which pre-labels images or a video for CVAT and Label Studio."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile

import numpy as np
from tqdm import tqdm

from darknetpy import values
from darknetpy.api.arguments import whole_number
from darknetpy.api.detections import Detections
from darknetpy.api.detector import Detector, Threshold
from darknetpy.data.media.images import Pixels, decode_image, image_bytes
from darknetpy.data.media.video import VideoSource
from darknetpy.data.sets.annotations.guesses import GUESSES_FILE
from darknetpy.data.sets.guessed_labels import GuessedLabels
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import StrPath
from darknetpy.formats.lists import IMAGE_SUFFIXES, read_list
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.reading.contents import list_folder
from darknetpy.results.prelabel_zip import PrelabelZip
from darknetpy.results.prelabels import Guess, certainty, guesses_of
from darknetpy.results.saved_labels import has_persons_labels
from darknetpy.values import checked

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prelabels:
    """What `label` wrote."""

    path: Path
    images: list[str]  # Their names in the zip, the least certain first.
    certainties: list[float]  # The lead of each one's weakest box over its next class; 0 if empty.
    boxes: int


def label(
    model: StrPath | Detector,
    source: StrPath,
    output: StrPath,
    *,
    thresh: Threshold = 0.25,
    nms: float = 0.45,
    every: int | None = None,
) -> Prelabels:
    """Write a zip of a folder's images, or of a video's frames, with the model's guesses.

    `model` is what a Detector opens, or a Detector. Of a video, one frame in `every` is taken; by
    default one a second. Images that a person has labelled are left out, unless all are.
    """
    every = None if every is None else whole_number("every", every, 1)
    source, output = checked("source", source, values.path), checked("output", output, values.path)
    detector = model if isinstance(model, Detector) else Detector(model)
    name = "darknetpy" if isinstance(model, Detector) else Path(model).name

    def guess(pixels: Pixels) -> list[Guess]:
        found = detector.detect(pixels[:, :, ::-1], thresh, nms)
        return _guesses(found, len(detector.names), (pixels.shape[1], pixels.shape[0]))

    return write_prelabels(guess, detector.names, name, source, output, every)


def write_prelabels(
    guess: Callable[[Pixels], list[Guess]],
    names: Sequence[str],
    model_name: str,
    source: str,
    output: str,
    every: int | None,
) -> Prelabels:
    """Write the zip, with the boxes that `guess` gives for each RGB picture."""
    if not output.lower().endswith(".zip"):
        raise DarknetError("the result is a zip: give it a name that ends with .zip.", output)
    _refuse_other_zip(output, source)
    images = _images_of(source)
    if images and every:
        raise DarknetError("-every picks a video's frames, and this is no video.", source)
    with atomic_write(output) as file, ZipFile(file, "w") as archive:
        prelabels = PrelabelZip(archive, names, model_name)
        if images:
            _add_images(prelabels, images, guess, source)
        else:
            _add_frames(prelabels, source, guess, every)
        prelabels.finish()
    return Prelabels(
        Path(output),
        [image.name for image in prelabels.images],
        [certainty(image.guesses) for image in prelabels.images],
        sum(len(image.guesses) for image in prelabels.images),
    )


def _refuse_other_zip(output: str, source: str) -> None:
    """Only an earlier zip of guesses is replaced: another may be a model, or a person's work."""
    refuse_overwriting(output, source, kind="zip")
    if os.path.isfile(output) and os.path.getsize(output):
        with suppress(BadZipFile, OSError), ZipFile(output) as archive:
            if GUESSES_FILE in archive.namelist():
                return
        raise DarknetError("`label` did not write this file, and keeps it. Name another.", output)


def _images_of(source: str) -> list[Path]:
    """Return the images of a folder or a list that want labels; nothing for a video."""
    if os.path.isdir(source):
        images = list_folder(Path(source)).images
        if not images:
            raise DarknetError("there are no images in this folder.", source)
    elif source.lower().endswith((".txt", ".list")):
        images = list(dict.fromkeys(read_list(source)))
    elif source.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(source):
        images = [Path(source)]
    else:
        return []
    guessed = GuessedLabels()
    bare = [image for image in images if not has_persons_labels(image, guessed)]
    if not bare:
        logger.info("All of these images have labels, which `init` prefers to any guesses.")
    elif len(bare) < len(images):
        logger.info("%s with labels left out.", counted(len(images) - len(bare), "image"))
    return bare or images


def _add_images(
    prelabels: PrelabelZip,
    images: Sequence[Path],
    guess: Callable[[Pixels], list[Guess]],
    source: str,
) -> None:
    faults = []
    for image in tqdm(images, unit="image", leave=False, disable=None):
        try:
            pixels = decode_image(content := image_bytes(image), image, 3)
        except DarknetError as fault:
            faults.append(str(fault))
            continue
        prelabels.add_file(image, content, (pixels.shape[1], pixels.shape[0]), guess(pixels))
    if len(faults) == len(images):
        raise DarknetError(notes.with_examples("no image can be read.", faults), source)
    if faults:
        notes.warn(f"{counted(len(faults), 'unreadable image')} left out.", faults)


def _add_frames(
    prelabels: PrelabelZip, source: str, guess: Callable[[Pixels], list[Guess]], every: int | None
) -> None:
    with VideoSource(source) as video:
        if video.live:
            raise DarknetError("a stream has no end: record a part of it first.", video.name)
        every = every or max(round(video.rate), 1)
        # An address may have a password in its query.
        stem = Path(source if os.path.exists(source) else urlsplit(source).path).stem or "video"
        for number, pixels in enumerate(tqdm(video, unit="frame", leave=False, disable=None)):
            if number % every == 0:
                prelabels.add_frame(stem, number, pixels, guess(pixels))


def _guesses(found: Detections, classes: int, size: tuple[int, int]) -> list[Guess]:
    """Detections has a row for each class of a box."""
    fractions = found.boxes / np.array(size * 2, np.float32)
    corners, places = np.unique(fractions, axis=0, return_inverse=True)
    scores = np.zeros((len(corners), classes), np.float32)
    scores[places.ravel(), found.class_ids] = found.scores
    starts, ends = corners[:, :2], corners[:, 2:]
    return guesses_of(np.hstack([(starts + ends) / 2, ends - starts]), scores, size)
