"""Draws training samples from the original Darknet's own loader, through its library."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.model.spec import NetworkSpec

_CLASSIFICATION, _DETECTION = 0, 1
_TRUTH_SIZE = 6  # a box, its class and a track's number


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


# The layouts of AlexeyAB's Darknet at 59596d7.
class _Matrix(Structure):
    _fields_ = _fields((c_int, "rows cols"), (POINTER(POINTER(c_float)), "vals"))

    def first_row(self) -> np.ndarray:
        return np.ctypeslib.as_array(self.vals[0], (self.cols,)).copy()


class _Data(Structure):
    _fields_ = _fields((c_int, "w h"), (_Matrix, "X y"), (c_int, "shallow"), (c_void_p, "n boxes"))


class _Request(Structure):
    _fields_ = _fields(
        (c_int, "threads"),
        (POINTER(c_char_p), "paths"),
        (c_char_p, "path"),
        (c_int, "n m"),
        (POINTER(c_char_p), "labels"),
        (c_int, "h w c out_w out_h nh nw num_boxes truth_size min max size classes background"),
        (c_int, "scale center coords mini_batch track augment_speed letter_box mosaic_bound"),
        (c_int, "show_imgs dontuse_opencv contrastive contrastive_jit_flip contrastive_color"),
        (c_float, "jitter resize"),
        (c_int, "flip gaussian_noise blur mixup"),
        (c_float, "label_smooth_eps angle aspect saturation exposure hue"),
        (POINTER(_Data), "d"),
        (c_void_p, "im resized"),
        (c_int, "type"),
        (c_void_p, "hierarchy"),
    )


def _strings(texts: Sequence[Any]) -> Any:
    return (c_char_p * len(texts))(*map(os.fsencode, texts))


def darknet_loads(
    library: Path, spec: NetworkSpec, images: Sequence[Path], labels: Sequence[str], seed: int
) -> Iterator[_Data]:
    """Endless samples, each valid until the next is asked for. `labels` is for classifiers."""
    darknet, libc = ctypes.CDLL(os.fspath(library)), ctypes.CDLL(None)
    darknet.load_data_in_thread.restype = c_void_p
    options, (channels, height, width) = spec.net.augmentation, spec.net.shape
    data = _Data()
    request = _Request(
        paths=_strings(images), m=len(images), n=1, w=width, h=height, c=channels,
        d=ctypes.pointer(data), letter_box=spec.net.letter_box,
        mixup=options.mixup + 2 * options.cutmix + 3 * options.mosaic
        - (options.cutmix and options.mosaic),
    )  # fmt: skip
    for name in {name for name, *_ in _Request._fields_} & set(vars(options)) - {"mixup"}:
        setattr(request, name, getattr(options, name))
    if spec.heads:
        head = spec.last_head
        request.type, request.classes, request.truth_size = _DETECTION, head.classes, _TRUTH_SIZE
        request.jitter, request.resize, request.num_boxes = head.jitter, head.resize, head.max_boxes
    else:
        request.type, request.classes = _CLASSIFICATION, len(labels)
        request.labels = _strings(labels)
        request.min, request.max = options.min_crop, options.max_crop
    libc.srand(seed + 1)
    while True:
        libc.pthread_join(c_void_p(darknet.load_data_in_thread(request)), None)
        yield data
        darknet.free_data(data)


def darknet_samples(
    library: Path, spec: NetworkSpec, images: Sequence[Path], labels: Sequence[str], seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same as pixels, from 0 to 255, and truths, shaped like ours."""
    channels, height, width = spec.net.shape
    for data in darknet_loads(library, spec, images, labels, seed):
        pixels, truths = data.X.first_row(), data.y.first_row()
        if spec.heads:
            rows = truths.reshape(-1, _TRUTH_SIZE)[:, :5]
            truths = rows[np.cumprod(rows[:, 0] != 0, dtype=bool)]  # the heads stop at x = 0
        yield 255 * pixels.reshape(channels, height, width).transpose(1, 2, 0), truths
