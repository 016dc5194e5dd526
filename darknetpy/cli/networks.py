"""How the commands that run a network get it."""

from __future__ import annotations

import functools
import logging
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.infer.predict import NMS_LIMIT, Predictor
from darknetpy.model.classes import settle_names
from darknetpy.model.coco_classes import COCO_NAMES
from darknetpy.model.loading import load_model, place_model
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec
from darknetpy.results.postprocess import PostprocessOptions

logger = logging.getLogger(__name__)


def open_model(arguments: Arguments) -> Model:
    """Return the command's model on its device, having printed that and the table of layers."""
    return start_model(arguments, read_model(arguments))


def read_model(arguments: Arguments, data: DataFile | None = None, named: bool = True) -> Model:
    """Return the command's model on the CPU, named by -names, the .data file or its record.

    Without `named` it has only its record's names, which scoring matches to the data set's.
    """
    if data is None and "data" in arguments.values:
        data = read_data(arguments["data"])
    source, weights = arguments["cfg"], arguments.get("weights")
    model = load_model(source, weights, overrides=arguments.overrides)
    if not named or not (path := arguments.get("names") or _names_file(data, model)):
        return model
    return replace(model, names=settle_names(model.names, path, model.spec.classes))


def _names_file(data: DataFile | None, model: Model) -> Path | None:
    is_detector = bool(model.spec.heads)
    key = "names" if is_detector or (data and "names" in data) else "labels"
    if data is None or (model.names and key not in data):
        return None
    return data.file(key, f"data/{key}.list")


def with_guessed_names(model: Model, darknets_data: str) -> Model:
    """Find names for a model that has none, in `detect` and `classify`, which take no .data."""
    if model.names:
        return model
    classes, beside = model.spec.classes, model.spec.path.with_suffix(".names")
    if os.path.isfile(darknets_data):
        with suppress(DarknetError):  # in Darknet's folder, that file is there for any model
            names = read_names(read_data(darknets_data).file("names"), classes)
            return replace(model, names=tuple(names))
    if beside.is_file():
        return replace(model, names=tuple(read_names(beside, classes)))
    if model.spec.heads and classes == len(COCO_NAMES):
        logger.info("There is no %s, so the 80 classes are taken to be COCO's.", darknets_data)
        return replace(model, names=COCO_NAMES)
    logger.warning("Classes are numbered, as %s does not exist. -names FILE names them.", beside)
    return model


def start_model(arguments: Arguments, model: Model) -> Model:
    """Put the model on the device asked for, and print that device and the table of layers."""
    device, precision = next(iter(arguments.devices), None), arguments.get("precision", "fp32")
    model = place_model(model, device, precision, functools.partial(print, flush=True))
    print(*model.spec.table(), sep="\n", file=sys.stderr)
    if model.weights_path:
        print(f"Loading weights from {printable(model.weights_path)}...", file=sys.stderr)
        print(f"Done! Loaded {len(model.spec.layers)} layers from weights-file ", file=sys.stderr)
    if arguments.get("benchmark_layers"):
        from darknetpy.cli.output.layer_times import print_layer_times

        print_layer_times(model)
    return model


def open_predictor(arguments: Arguments, model: Model) -> Predictor:
    return Predictor(model, arguments.get("letter_box", False), arguments.get("hier", 0.5))


def read_postprocess(arguments: Arguments, model: Model) -> PostprocessOptions:
    options = PostprocessOptions(
        nms=arguments.get("nms_thresh", NMS_LIMIT),
        tile=arguments.get("tile", False),
        agnostic=arguments.get("agnostic", False),
        skipped=arguments.get("skip_classes", ()),
    )
    return options.with_tiles_of(model, arguments.get("tile"))


def read_thresh(arguments: Arguments, model: Model, default: float = 0.25) -> float:
    return model.threshold(arguments.get("thresh", default))


def print_heads(spec: NetworkSpec) -> None:
    for head in spec.heads:
        print(f" Detection layer: {head.index} - type = {head.type_number} ")
