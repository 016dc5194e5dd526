"""`export`"""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from darknetpy.cli.networks import read_cfg_argument
from darknetpy.cli.parsing.arguments import Arguments, UsageError
from darknetpy.errors import DarknetError
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.formats.weights import read_weights
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.spec import NetworkSpec
from darknetpy.optional import require

logger = logging.getLogger(__name__)


def export(arguments: Arguments) -> None:
    path, half = arguments["onnx"], arguments.get("fp16", False)
    if not path.lower().endswith(".onnx"):
        raise UsageError(f"the file to write must end in .onnx, unlike `{path}`")
    require("export", "onnx", "onnxruntime")
    spec, weights = read_cfg_argument(arguments), read_weights(arguments["weights"])
    suppresses = any(flag in arguments.values for flag in ("nms", "nms_thresh", "thresh"))
    if suppresses and spec.last_head.nms_exponent != PLAIN_NMS:
        logger.warning(
            "ONNX's NMS uses plain IoU, unlike nms_kind in the cfg: it keeps fewer boxes."
        )

    from darknetpy.export import onnx_export
    from darknetpy.export.onnx_model import Suppression
    from darknetpy.infer.predict import NMS_LIMIT
    from darknetpy.model.network import Network

    network, names = Network(spec, weights).eval(), _names(arguments.get("names"), spec)
    nms = Suppression(arguments.get("thresh", 0.25), arguments.get("nms_thresh", NMS_LIMIT))
    model, difference = onnx_export.export(network, path, names, half, nms if suppresses else None)
    print(f"Wrote {printable(path)} ({model.ByteSize() / 1e6:.1f} MB{', float16' * half}).")
    for role, tensors in (("input", model.graph.input), ("output", model.graph.output)):
        print(*(f"  {role:6s}  {one.name} {_shape(one)}" for one in tensors), sep="\n")
    print(f"Checked in ONNX Runtime: its results are within {difference:.3%} of darknetpy's.")


def _names(given: str | None, spec: NetworkSpec) -> list[str] | None:
    from darknetpy.infer.classify import count_classes

    classes = spec.last_head.classes if spec.heads else count_classes(spec)
    if given:
        return read_names(given, classes, extra_ok=True)
    fitting: dict[Path, list[str]] = {}
    for path in spec.path.parent.glob("*.names"):
        with suppress(DarknetError):
            fitting[path] = read_names(path, classes)
    if len(fitting) != 1:
        logger.warning("The file will have no class names: give them with -names FILE.")
        return None
    path, names = fitting.popitem()
    print(f"Class names are from {printable(path)}; -names FILE gives others.")
    return names


def _shape(tensor: Any) -> str:
    lengths = (one.dim_param or str(one.dim_value) for one in tensor.type.tensor_type.shape.dim)
    return f"({', '.join(lengths)})"
