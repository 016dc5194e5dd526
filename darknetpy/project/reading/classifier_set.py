"""Gathers a classifier's images, whose class is the name of their folder."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.labelled_images import Gathered, LabelledImage, measure_images
from darknetpy.project.reading.contents import list_folder
from darknetpy.project.reading.manifests import read_manifests
from darknetpy.project.reading.stated_split import (
    folder_sides,
    listed_sides,
    named_lists,
    settle_sides,
)


def gather_classifier_set(folder: Path, model: str) -> Gathered:
    contents = list_folder(folder)
    contents.drop_unlistable()
    folders = folder_sides(contents.images, folder)
    loose = [x for x in contents.images if x.parent == folder or x.parent in folders.sources]
    paths = sorted(set(contents.images) - set(loose))
    names = sorted({path.parent.name for path in paths})
    if len(names) < 2:
        raise DarknetError(
            f"{model} is a classifier: it needs a folder of images for each of two classes "
            "or more. For boxes, choose a YOLO model.",
            folder,
        )
    if loose:
        notes.warn(f"{counted(len(loose), 'image')} outside the classes' folders left out.", loose)
    ids = {name: class_id for class_id, name in enumerate(names)}
    facts = measure_images(paths, folder)
    # With a box around the whole image, the split treats them as it does a detector's.
    images = [
        LabelledImage(x, facts[x], np.array([[0.5, 0.5, 1, 1, ids[x.parent.name]]], np.float32))
        for x in facts
    ]
    own = {path for manifest in read_manifests(contents) for path in manifest.own_files}
    lists = listed_sides(named_lists(contents, own), contents.images)
    return Gathered(names, images, *settle_sides([lists, folders], list(facts)))
