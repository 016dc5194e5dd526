"""Rounds a convolution's weights to 8-bit integers whose sums cannot saturate.

AVX2 adds four products in 16 bits (see csrc/cpu/plan/int8/filters.h). So the positive ones among
each four weights that meet there may add up to 128 at most, and the negative ones likewise.
"""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from darknetpy.ops.host import Floats

Integers = NDArray[np.int8]

_LARGEST_SUM = 128


def round_to_nearest(weight: Floats) -> tuple[Integers, Floats]:
    """Return (filters, channels, height, width) weights as integers, and each filter's scale."""
    weight = np.nan_to_num(weight.astype(np.float32), copy=False)
    # Rounding may add a half to each of the four.
    scales = np.maximum(_largest_sums(weight) / (_LARGEST_SUM - 2), np.finfo(np.float32).tiny)
    return np.rint(weight / scales[:, None, None, None]).astype(np.int8), scales


def round_with_feedback(weight: Floats, covariance: NDArray[np.float64]) -> tuple[Integers, Floats]:
    """The same, with less error in the results, for windows of input that have this covariance.

    Weights are rounded one after another, and those still to come make up for each error as far as
    their inputs go together with its input. This is the method of GPTQ (Frantar et al., 2022).
    """
    scales = round_to_nearest(weight)[1]
    order = np.argsort(-covariance.diagonal(), kind="stable")  # the costliest errors get most help
    feedback = np.linalg.cholesky(np.linalg.inv(covariance[order][:, order])).T
    wanted = np.nan_to_num(weight.reshape(len(weight), -1).T[order] / scales.astype(np.float64))
    fours = _four_of_each_weight(weight.shape)[order]
    room_above, room_below = np.full((2, fours.max() + 1, len(weight)), float(_LARGEST_SUM))
    integers, errors = np.empty(wanted.shape, np.int8), np.empty_like(wanted)
    for i, four in enumerate(fours):
        own = wanted[i] - feedback[:i, i] @ errors[:i]
        level = np.rint(own).clip(-room_below[four], np.minimum(room_above[four], 127))
        room_above[four] -= level.clip(min=0)
        room_below[four] += level.clip(max=0)
        integers[order[i]], errors[i] = level, (own - level) / feedback[i, i]
    return np.ascontiguousarray(integers.T).reshape(weight.shape), scales


def could_saturate(integers: Integers) -> bool:
    return bool(_largest_sums(integers.astype(np.float32)).max() > _LARGEST_SUM)


def _fours(weight: Floats) -> list[Floats]:
    """Four arrays of one shape, which at each place hold weights that meet, or zeros."""
    filters, channels = weight.shape[:2]
    taps = weight.reshape(filters, channels, -1)
    if channels > 4:  # channels 0, 1, 4 and 5 of each eight meet, and so do 2, 3, 6 and 7
        padded = np.pad(taps, [(0, 0), (0, -channels % 8), (0, 0)])
        eights = padded.reshape(filters, -1, 2, 2, 2, taps.shape[2])
        return [eights[:, :, i, :, j] for i, j in np.ndindex(2, 2)]
    # Two channels meet the same two at the next tap.
    padded = np.pad(taps, [(0, 0), (0, -channels % 4), (0, taps.shape[2] % 2)])
    return [padded[:, i::2, j::2] for i, j in np.ndindex(2, 2)]


def _largest_sums(weight: Floats) -> Floats:
    """For each filter, the largest sum of the weights of one sign among four that meet."""
    fours = _fours(weight)
    twice = np.abs(functools.reduce(np.add, fours)) + functools.reduce(np.add, map(np.abs, fours))
    return twice.reshape(len(weight), -1).max(1) / 2


def _four_of_each_weight(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """For each of a filter's weights, a number that it shares with those that it meets."""
    depth = int(np.prod(shape[1:]))
    numbered = np.arange(1, depth + 1, dtype=np.float32).reshape(1, *shape[1:])
    result = np.empty(depth + 1, np.intp)
    for numbers in _fours(numbered):
        result[numbers.astype(np.intp).ravel()] = np.arange(numbers.size)
    return result[1:]
