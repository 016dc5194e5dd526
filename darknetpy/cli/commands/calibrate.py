"""`calibrate`"""

from __future__ import annotations

from darknetpy.api.calibration import SAMPLES, calibrate_model
from darknetpy.cli.networks import read_model
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.datafile import read_data
from darknetpy.formats.printable import printable
from darknetpy.infer.calibrate import TOLERANCE


def calibrate(arguments: Arguments) -> None:
    with messages.held_back():
        data = read_data(arguments["data"])
        model = read_model(arguments, data, named=False)
    report = calibrate_model(
        model,
        data,
        arguments.get("samples", SAMPLES),
        arguments.get("tolerance", TOLERANCE),
        arguments.get("letter_box", False),
        show_progress=True,
    )
    print(
        f"Wrote {printable(str(report.path))}, from {report.images} of the "
        f"{report.listed_images} training images."
    )
    print(
        f"{len(report.int8_layers)} of {report.convolutions} convolutions run in int8, with "
        f"{report.int8_share:.0%} of the multiplications. They move the results by "
        f"{report.error:.1%}."
    )
    if report.sensitive_layers:
        print(f"Sensitive layers, kept in float32: {', '.join(map(str, report.sensitive_layers))}.")
    if report.fp32_score is None:
        print("The .data file has no `valid` list, so accuracy is not compared.")
    else:
        name = "mAP@0.50" if model.spec.heads else "Top-1 accuracy"
        print(f"{name}: {report.fp32_score:.4f} in float32, {report.int8_score:.4f} in int8.")
    print(
        f"An image takes {1000 * report.fp32_seconds:.1f} ms in float32 and "
        f"{1000 * report.int8_seconds:.1f} ms in int8, which is {report.speedup:.2f} times as fast."
    )
