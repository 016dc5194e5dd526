"""`darknetpy.export`"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from darknetpy import values
from darknetpy.api.arguments import CfgOrNetwork, fraction, model_of, switch
from darknetpy.errors import DarknetError
from darknetpy.exporters.options import ExportOptions, ExportResult, NmsOptions
from darknetpy.formats.files import StrPath
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.infer.predict import NMS_LIMIT
from darknetpy.model.archive import write_archive
from darknetpy.model.model import Model
from darknetpy.optional import require
from darknetpy.values import checked

logger = logging.getLogger(__name__)

_THRESH = 0.25
_batch_size = values.integer(1, 2**16)


def export(
    cfg: CfgOrNetwork,
    weights: StrPath | None = None,
    output: StrPath | None = None,
    *,
    names: StrPath | Sequence[str] | None = None,
    precision: str = "fp32",
    layout: str | None = None,
    nms: bool = False,
    thresh: float | Literal["best"] | None = None,
    nms_thresh: float | None = None,
    overrides: Mapping[str, object] | None = None,
) -> ExportResult:
    """Write a model for ONNX (.onnx) or ncnn (.param), or as one file to hand over (.zip).

    Call it as `export(model, output)` or `export(cfg, weights, output)`. `precision` is "fp32",
    "fp16" or "int8", and `layout` may be "yolov8". `nms`, or either threshold, puts NMS in an ONNX
    graph. `overrides={"batch": 1}` fixes its batch axis. An ONNX or ncnn file is written only once
    that runtime has got our own results from it.
    """
    if output is None:
        weights, output = None, weights
    path = Path(checked("output", output, values.path))
    keys = checked("overrides", {} if overrides is None else overrides, values.cfg_keys)
    # In a zip, `batch` is a key of the cfg like any other.
    batch = None if path.suffix.lower() == ".zip" else keys.pop("batch", None)
    wants_best = isinstance(thresh, str) and thresh == "best"
    options = ExportOptions(
        path,
        checked("precision", precision, values.choice("fp32", "fp16", "int8")),
        yolov8=layout is not None and bool(checked("layout", layout, values.choice("yolov8"))),
        nms=_nms_options(nms, _THRESH if wants_best else thresh, nms_thresh),
        batch=None if batch is None else checked("batch", batch, _batch_size),
    )
    if options.suffix != ".zip":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which is read on import
        require("export", "onnx", "onnxruntime" if options.suffix == ".onnx" else "ncnn")
    model = model_of(cfg, weights, "cpu", "fp32", keys, names)
    if (options.yolov8 or options.nms) and not model.spec.heads:
        flag = "-layout yolov8" if options.yolov8 else "-nms"
        raise DarknetError(f"{flag} is for detectors, and this is a classifier", model.spec.path)
    if model.tile_scales and options.yolov8:
        raise DarknetError(
            "this model was trained on tiles, and programs that read -layout yolov8 give it whole "
            "frames: train without -tile, or leave out -layout and cut the tiles yourself"
        )
    if model.tile_scales and options.suffix != ".zip":
        logger.warning("%s", model.tiles_advice)
    if options.nms and wants_best:
        options = replace(options, nms=options.nms._replace(thresh=model.threshold("best")))
    if options.suffix == ".param":
        if names is not None:
            logger.warning("-names has no effect: ncnn's files hold no class names.")
        from darknetpy.exporters.ncnn_export import export_ncnn

        return export_ncnn(model, options)
    model = replace(model, names=model.names or _names_beside(model))
    if options.suffix == ".zip":
        return ExportResult((path,), model.names, members=tuple(write_archive(model, path)))
    from darknetpy.exporters.onnx_export import export_onnx

    return export_onnx(model, options)


def _nms_options(nms: bool, thresh: object, nms_thresh: object) -> NmsOptions | None:
    if not switch("nms", nms) and thresh is None and nms_thresh is None:
        return None
    return NmsOptions(
        _THRESH if thresh is None else fraction("thresh", thresh),
        NMS_LIMIT if nms_thresh is None else fraction("nms_thresh", nms_thresh),
    )


def _names_beside(model: Model) -> tuple[str, ...] | None:
    """Return the names in the one .names file beside the cfg that has the right count."""
    fitting = {}
    for path in model.spec.path.parent.glob("*.names"):
        with suppress(DarknetError):
            fitting[path] = tuple(read_names(path, model.spec.classes))
    if len(fitting) != 1:
        logger.warning("The file will have no class names: give them with -names FILE.")
        return None
    path, names = fitting.popitem()
    logger.info("Class names are from %s; -names FILE gives others.", printable(path))
    return names
