"""`export`"""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknetpy.cli.parsing.arguments import Arguments, UsageError
from darknetpy.errors import DarknetError
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.layers.head import PLAIN_NMS
from darknetpy.model.calibrated import with_calibration
from darknetpy.model.loading import read_files
from darknetpy.model.spec import NetworkSpec
from darknetpy.optional import require

if TYPE_CHECKING:
    from darknetpy.model.module import Network

logger = logging.getLogger(__name__)


def export(arguments: Arguments) -> None:
    path = Path(arguments["output"])
    if path.suffix.lower() not in (".onnx", ".param"):
        raise UsageError(
            f"the file to write must end in .onnx, or .param for ncnn, unlike `{path}`"
        )
    if len(types := [f"-{name}" for name in ("fp16", "fp32", "int8") if arguments.get(name)]) > 1:
        raise UsageError(f"{' and '.join(types)} contradict each other: give one")
    to_onnx = path.suffix.lower() == ".onnx"
    if arguments.get("precision") == "int8" and not arguments.get("int8"):
        raise UsageError("-precision does not choose an export's type: give -int8")
    if arguments.get("int8") and not to_onnx:
        raise UsageError("-int8 is for ONNX: export in float32, and quantise with ncnn's own tools")
    if _wants_nms(arguments) and (_wants_yolov8(arguments) or not to_onnx):
        kind = "-layout yolov8" if to_onnx else "an export to ncnn"
        raise UsageError(f"{kind} leaves NMS to its reader: leave out -nms and its thresholds")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which is read on import
    require("export", "onnx", "onnxruntime" if to_onnx else "ncnn")
    spec, weights = read_files(arguments["cfg"], arguments["weights"], arguments.overrides)
    if _wants_yolov8(arguments) and not spec.heads:
        raise DarknetError("-layout yolov8 is for detectors, and this is a classifier", spec.path)
    if _wants_nms(arguments) and spec.last_head.nms_exponent != PLAIN_NMS:
        logger.warning(
            "ONNX's NMS uses plain IoU, unlike nms_kind in the cfg: it keeps fewer boxes."
        )

    from darknetpy.model.module import Network

    (_write_onnx if to_onnx else _write_ncnn)(arguments, Network(spec, weights).eval(), path)


def _wants_nms(arguments: Arguments) -> bool:
    return any(flag in arguments.values for flag in ("nms", "nms_thresh", "thresh"))


def _wants_yolov8(arguments: Arguments) -> bool:
    return arguments.get("layout") == "yolov8"


def _write_onnx(arguments: Arguments, network: Network, path: Path) -> None:
    from darknetpy.export import onnx_export
    from darknetpy.export.onnx_model import NmsOptions
    from darknetpy.infer.predict import NMS_LIMIT

    names, half = _names(arguments.get("names"), network.spec), arguments.get("fp16", False)
    limits = arguments.get("thresh", 0.25), arguments.get("nms_thresh", NMS_LIMIT)
    nms = NmsOptions(*limits) if _wants_nms(arguments) else None
    calibrated = None
    if arguments.get("int8"):
        weights = Path(arguments["weights"])
        calibrated = with_calibration(replace(network.to_model(), weights_path=weights))
    model, difference = onnx_export.export(
        network, path, names, half, nms, _wants_yolov8(arguments), calibrated
    )
    kind = ", int8" if calibrated else ", float16" * half
    print(f"Wrote {printable(str(path))} ({model.ByteSize() / 1e6:.1f} MB{kind}).")
    for role, tensors in (("input", model.graph.input), ("output", model.graph.output)):
        print(*(f"  {role:6s}  {one.name} {_shape(one)}" for one in tensors), sep="\n")
    ours = "darknetpy's in int8, on average" if calibrated else "darknetpy's"
    print(f"Checked in ONNX Runtime: its results are within {difference:.3%} of {ours}.")
    if nms:
        print("OpenCV 4 cannot load a file with NMS in it. For that, leave out -nms.")


def _write_ncnn(arguments: Arguments, network: Network, path: Path) -> None:
    from darknetpy.export import ncnn_export

    bin_path, half = path.with_suffix(".bin"), arguments.get("fp16", False)
    if bin_path.exists() and os.path.samefile(bin_path, arguments["weights"]):
        raise DarknetError("ncnn's weights would replace this file: name another output", bin_path)
    if "names" in arguments.values:
        logger.warning("-names has no effect: ncnn's files hold no class names.")
    outputs, difference = ncnn_export.export(network, path, half, _wants_yolov8(arguments))
    size = f"{bin_path.stat().st_size / 1e6:.1f} MB{', float16' * half}"
    print(f"Wrote {printable(str(path))} and {printable(str(bin_path))} ({size}).")
    print(f"  input   images {tuple(network.spec.net.shape)}")
    print(*(f"  output  {name} {shape}" for name, shape in outputs.items()), sep="\n")
    print(f"Checked in ncnn: its results are within {difference:.3%} of darknetpy's.")


def _names(given: str | None, spec: NetworkSpec) -> list[str] | None:
    if given:
        return read_names(given, spec.classes, extra_ok=True)
    fitting: dict[Path, list[str]] = {}
    for path in spec.path.parent.glob("*.names"):
        with suppress(DarknetError):
            fitting[path] = read_names(path, spec.classes)
    if len(fitting) != 1:
        logger.warning("The file will have no class names: give them with -names FILE.")
        return None
    path, names = fitting.popitem()
    print(f"Class names are from {printable(path)}; -names FILE gives others.")
    return names


def _shape(tensor: Any) -> str:
    lengths = (one.dim_param or str(one.dim_value) for one in tensor.type.tensor_type.shape.dim)
    return f"({', '.join(lengths)})"
