"""A video's frame as Darknet gives it to the network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels

if TYPE_CHECKING:
    from darknetpy.infer.predict import Predictor


def as_input(frame: Pixels, predictor: Predictor) -> Pixels:
    """Darknet resizes video with OpenCV, unless it letterboxes."""
    size = predictor.width, predictor.height
    image = frame if predictor.letter_box else cv2.resize(frame, size)
    if predictor.channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return np.asarray(image, np.uint8)
