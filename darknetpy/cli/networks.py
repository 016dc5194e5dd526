"""How the commands that run a network get it."""

from __future__ import annotations

import functools
import logging
import os
import sys

from darknetpy.cli.output.layer_times import print_layer_times
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.coco_classes import COCO_NAMES
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.infer.predict import NMS_LIMIT, Predictor
from darknetpy.model.loading import load_model
from darknetpy.model.model import Model
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.results.postprocess import PostprocessOptions

logger = logging.getLogger(__name__)


def read_cfg_argument(arguments: Arguments) -> NetworkSpec:
    return read_spec(arguments["cfg"], arguments.overrides)


def read_detector_names(data: DataFile, spec: NetworkSpec) -> list[str]:
    """Return the class names that the .data file gives; an error if the cfg is no detector."""
    classes = spec.last_head.classes
    return read_names(data.file("names", "data/names.list"), classes, extra_ok=True)


def guess_names(spec: NetworkSpec, classes: int, darknets_data: str) -> list[str]:
    """Return class names for `detect` and `classify`, which take no .data file."""
    if os.path.isfile(darknets_data):
        return read_names(read_data(darknets_data).file("names"), classes, extra_ok=True)
    beside = spec.path.with_suffix(".names")
    if beside.is_file():
        return read_names(beside, classes, extra_ok=True)
    if spec.heads and classes == len(COCO_NAMES):
        logger.info("There is no %s, so the 80 classes are taken to be COCO's.", darknets_data)
        return list(COCO_NAMES)
    logger.warning("Classes are numbered, as neither %s nor %s exists.", darknets_data, beside)
    return list(map(str, range(classes)))


def open_network(arguments: Arguments, spec: NetworkSpec) -> Model:
    """Load the model on the device asked for, and print that device and the table of layers."""
    path, device = arguments.get("weights") or None, next(iter(arguments.devices), None)
    if not path and "weights" in arguments.command.slots:
        logger.warning("No weights are given, so the network is untrained.")
    announce = functools.partial(print, flush=True)
    precision = arguments.get("precision", "fp32")
    model = load_model(spec, path, device, precision, untrained_ok=True, announce=announce)
    print(*spec.table(), sep="\n", file=sys.stderr)
    if path:
        print(f"Loading weights from {printable(str(path))}...", file=sys.stderr)
        print(f"Done! Loaded {len(spec.layers)} layers from weights-file ", file=sys.stderr)
    if arguments.get("benchmark_layers"):
        print_layer_times(model)
    return model


def open_predictor(arguments: Arguments, model: Model) -> Predictor:
    return Predictor(model, arguments.get("letter_box", False), arguments.get("hier", 0.5))


def read_postprocess(arguments: Arguments) -> PostprocessOptions:
    tile, agnostic = arguments.get("tile", False), arguments.get("agnostic", False)
    return PostprocessOptions(
        arguments.get("nms_thresh", NMS_LIMIT), tile, agnostic, arguments.get("skip_classes", ())
    )


def print_heads(spec: NetworkSpec) -> None:
    for head in spec.heads:
        print(f" Detection layer: {head.index} - type = {head.type_number} ")
