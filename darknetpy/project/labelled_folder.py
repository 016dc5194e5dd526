"""What a folder of labelled images holds: its class names, and which images are for scoring."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from darknetpy.errors import DarknetError, located
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted
from darknetpy.formats.text import read_lines

logger = logging.getLogger(__name__)

# As Darknet and CVAT, labelImg, Roboflow and exports with images/ and labels/ call them.
_NAMES_FILES = ("*.names", "classes.txt", "_darknet.labels", "data.yaml", "dataset.yaml")
_SPLIT_FOLDER = re.compile(r"(?:obj_)?(train|val|test)(?:ing|id|idation)?(?:[0-9]{4}|_data)?")


def find_names(folder: Path) -> Path | None:
    """The file of class names in the folder or just below it, else beside it."""
    for base, depth in ((folder, ""), (folder, "*/"), (folder, "*/*/"), (folder.parent, "")):
        for pattern in _NAMES_FILES:
            found = [one for one in sorted(base.glob(depth + pattern)) if one.name[0] != "."]
            if len({tuple(read_class_names(one)) for one in found}) > 1:
                raise DarknetError(
                    f"{found[0]} and {found[-1]} are two of several different lists of classes: "
                    "choose one with -names"
                )
            if found:
                return found[0]
    return None


def read_class_names(path: StrPath) -> list[str]:
    """From a names file, or from the `names` of a YAML file."""
    if Path(path).suffix.lower() not in (".yaml", ".yml"):
        return read_names(path)
    import yaml

    try:  # This loader makes nothing but text, lists and dicts; so a class may be called `no`.
        names = yaml.load("\n".join(read_lines(path, "YAML file")), yaml.BaseLoader)["names"]
        if isinstance(names, dict):
            names = [names[str(class_id)] for class_id in range(len(names))]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError):
        names = None
    if not (isinstance(names, list) and names and all(isinstance(n, str) and n for n in names)):
        raise DarknetError("expected `names:` with a name for each class, counted from 0.", path)
    return [" ".join(name.split()) for name in names]


def split_of(image: Path, folder: Path) -> str | None:
    """`train`, `val` or `test`, if a folder on the way to the image is named so."""
    matches = (_SPLIT_FOLDER.fullmatch(part.lower()) for part in image.relative_to(folder).parts)
    return next((match[1] for match in matches if match), None)


def split(
    images: Sequence[Path],
    folder: Path,
    share: float,
    seed: int,
    only_training: Collection[Path] = (),
) -> tuple[list[Path], list[Path]]:
    """The training and the validation images: as the folders say, else `share` of them by lot."""
    places = {image: split_of(image, folder) for image in images}
    train = [image for image in images if places[image] in ("train", None)]
    valid, test = ([one for one in images if places[one] == kind] for kind in ("val", "test"))
    if train and (valid or test):
        if valid and test:
            message = f"{counted(len(test), 'image')} of the test folder stay out of both lists."
            logger.info("%s", located(message, folder))
        return train, valid or test

    def lot(image: Path) -> bytes:
        """From the name alone, so that images keep their side when others are added."""
        return hashlib.sha256(b"%d/" % seed + os.fsencode(image.relative_to(folder))).digest()

    count = min(max(round(share * len(images)), 1), len(images) - 1)
    drawn = set(sorted((one for one in images if one not in only_training), key=lot)[:count])
    if not drawn:
        raise DarknetError("training and scoring need two labelled images at least.", folder)
    return [one for one in images if one not in drawn], [one for one in images if one in drawn]
