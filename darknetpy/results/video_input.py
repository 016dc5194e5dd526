"""Detecting in a video's frame, which Darknet prepares differently from an image."""

from __future__ import annotations

import cv2
import numpy as np

from darknetpy.data.media.images import Pixels
from darknetpy.infer.predict import Predictor, RawDetections
from darknetpy.results.postprocess import PostprocessOptions


def detect_in_frame(
    predictor: Predictor, postprocess: PostprocessOptions, rgb: Pixels, thresh: float
) -> RawDetections:
    """Darknet resizes video with OpenCV, unless it letterboxes. Tiles need the whole frame."""
    size = predictor.width, predictor.height
    image = rgb if predictor.letter_box or postprocess.tile else cv2.resize(rgb, size)
    if predictor.channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return postprocess.detect(predictor, [np.asarray(image, np.uint8)], thresh)[0]
