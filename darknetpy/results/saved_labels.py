"""`-save_labels`: detections as an image's label file, for labelling with a trained network."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError, located
from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.formats.files import StrPath
from darknetpy.formats.labels import label_path

if TYPE_CHECKING:
    from darknetpy.infer.predict import RawDetections

logger = logging.getLogger(__name__)


def save_labels(image: StrPath, found: RawDetections) -> None:
    """Write each box with its best class. A label file that is replaced is kept as NAME.txt.bak."""
    kept = found.scores.any(1)
    rows = zip(found.scores[kept].argmax(1).tolist(), found.boxes[kept].tolist(), strict=True)
    content = "".join(f"{best} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n" for best, (x, y, w, h) in rows)
    path = label_path(image)
    if path.is_file():
        if os.path.samefile(path, image):
            raise DarknetError("its labels would replace the image itself: rename it", image)
        if (old := path.read_bytes()) == content.encode():
            return
        logger.info("%s", located(f"the earlier labels are kept in {_back_up(path, old)}", path))
    make_folder(path.parent)
    with atomic_write(path) as file:
        file.write(content.encode())


def _back_up(path: Path, content: bytes) -> str:
    """Write a copy and return its name. None is replaced: it may be the only one a person made."""
    copies = (Path(f"{path}.bak{number}") for number in numbering())
    copy = next(one for one in copies if not one.exists() or one.read_bytes() == content)
    with atomic_write(copy) as file:
        file.write(content)
    return copy.name
