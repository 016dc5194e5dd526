"""How the commands that run a network get it. Files are checked before torch is imported."""

from __future__ import annotations

import logging
import os
import sys
from typing import TYPE_CHECKING

from darknetpy.cli.output.layer_times import print_layer_times
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.coco_classes import COCO_NAMES
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.formats.weights import read_weights
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.model.stored import split_weights

if TYPE_CHECKING:
    from darknetpy.infer.predict import Predictor
    from darknetpy.model.network import Network

logger = logging.getLogger(__name__)


def read_cfg_argument(arguments: Arguments) -> NetworkSpec:
    return read_spec(arguments["cfg"], arguments.overrides)


def guess_names(spec: NetworkSpec, classes: int, darknets_data: str) -> list[str]:
    """For `detect` and `classify`, which in Darknet work only within its own folder."""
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


def open_network(arguments: Arguments, spec: NetworkSpec) -> Network:
    """In evaluation mode, on the device asked for, which the first line of output names."""
    weights = read_weights(path) if (path := arguments.get("weights")) else None
    if weights:
        split_weights(spec, weights, partial=False)
    elif "weights" in arguments.command.slots:
        logger.warning("No weights are given, so the network is untrained.")
    from darknetpy.model.devices import choose_device
    from darknetpy.model.network import Network

    device, why = choose_device(next(iter(arguments.devices), None))
    print(f"Running on {why}.", flush=True)
    print(*spec.table(), sep="\n", file=sys.stderr)
    network = Network(spec, weights).to(device).eval()
    network.inference_precision = arguments.get("precision", "fp32")
    if weights:
        print(f"Loading weights from {printable(str(path))}...", file=sys.stderr)
        print(f"Done! Loaded {len(spec.layers)} layers from weights-file ", file=sys.stderr)
    if arguments.get("benchmark_layers"):
        print_layer_times(network)
    return network


def open_predictor(arguments: Arguments, network: Network) -> Predictor:
    from darknetpy.infer.predict import Predictor

    return Predictor(network, arguments.get("letter_box", False), arguments.get("hier", 0.5))


def print_heads(spec: NetworkSpec) -> None:
    for head in spec.heads:
        print(f" Detection layer: {head.index} - type = {head.type_number} ")
