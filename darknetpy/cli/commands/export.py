"""`export`"""

from __future__ import annotations

from darknetpy.api.export import export as export_model
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import UsageError
from darknetpy.exporters.options import ExportResult, WrongOptions
from darknetpy.formats.printable import printable


def export(arguments: Arguments) -> None:
    precision = _precision(arguments)
    try:
        result = export_model(
            arguments["cfg"],
            arguments.get("weights"),
            arguments["output"],
            names=arguments.get("names"),
            precision=precision,
            layout=arguments.get("layout"),
            nms=arguments.get("nms", False),
            thresh=arguments.get("thresh"),
            nms_thresh=arguments.get("nms_thresh"),
            overrides=arguments.overrides,
        )
    except WrongOptions as error:
        raise UsageError(str(error)) from None
    _print_result(result, precision)


def _precision(arguments: Arguments) -> str:
    given = {name for name in ("fp16", "fp32", "int8") if arguments.get(name)}
    given.update(filter(None, [arguments.get("precision")]))
    if len(given) > 1:
        raise UsageError(f"{' and '.join(sorted(given))} contradict each other: give one")
    return given.pop() if given else "fp32"


def _print_result(result: ExportResult, precision: str) -> None:
    size = sum(path.stat().st_size for path in result.files) / 1e6
    kind = {"fp32": "", "fp16": ", float16", "int8": ", int8"}[precision]
    print(f"Wrote {' and '.join(map(printable, result.files))} ({size:.1f} MB{kind}).")
    for member in result.members:
        print(f"  {printable(member)}")
    for role, tensors in (("input", result.inputs), ("output", result.outputs)):
        for name, axes in tensors.items():
            print(f"  {role:6s}  {name} ({', '.join(map(str, axes))})")
    if result.difference is None:
        return
    runtime = "ONNX Runtime" if result.files[0].suffix.lower() == ".onnx" else "ncnn"
    ours = "darknetpy's in int8, on average" if precision == "int8" else "darknetpy's"
    print(f"Checked in {runtime}: its results are within {result.difference:.3%} of {ours}.")
    if "detections" in result.outputs:
        print("OpenCV 4 cannot load a file with NMS in it. For that, leave out -nms.")
    if precision == "int8":
        print("TensorRT refuses this file, since it wants zero points of 0. For that, give -fp16.")
    if result.frigate:
        print("\nFrigate's defaults misread this file. Copy it to the path below, and set:\n")
        print(result.frigate, end="")
