"""Runs the model before the first request, so that no client waits for what is done only once."""

from __future__ import annotations

import logging

import numpy as np

from darknetpy.infer.predict import Predictor
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.results.postprocess import TILES_AT_ONCE, PostprocessOptions

logger = logging.getLogger(__name__)


def warm_up(predictor: Predictor, postprocess: PostprocessOptions, thresh: float, most: int) -> int:
    """Run each size of batch up to `most`, and return the largest that fits in the memory.

    On a GPU every size has its own algorithms and graph. A CPU has nothing to choose.
    """
    blank = np.zeros((8, 8, predictor.channels), np.uint8)
    if predictor.device.type != "cuda":
        predictor([blank], thresh, postprocess.class_nms)
        return most
    from darknetpy.ops.cuda.graph import EAGER_RUNS

    largest = TILES_AT_ONCE["cuda"] if postprocess.tile else most
    for size in range(largest, 0, -1):  # smaller graphs then fit into the first one's memory
        try:
            for _ in range(EAGER_RUNS + 1):
                predictor([blank] * size, thresh, postprocess.class_nms)
        except Exception as error:
            if size == 1 or postprocess.tile or not is_out_of_memory(error):
                raise
            largest = size - 1
    if largest < most:
        logger.info("The memory holds batches of %d at most.", largest)
    return min(largest, most)
