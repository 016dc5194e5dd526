"""`shrink`"""

from __future__ import annotations

from darknetpy.api import shrinking
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import UsageError
from darknetpy.formats.printable import printable


def shrink(arguments: Arguments) -> None:
    if arguments.get("speedup") and arguments.get("fps"):
        raise UsageError("-speedup and -fps each set the goal: give one of them")
    flags = "out", "speedup", "fps", "time", "seed"
    report = shrinking.shrink(
        arguments["data"],
        arguments["cfg"],
        arguments.get("weights"),
        gpus=arguments.devices,
        overrides=arguments.overrides,
        **{flag: arguments.values[flag] for flag in flags if flag in arguments.values},
    )
    print()
    for when, (width, height), seconds, score in zip(
        ("Before", "After"), report.sizes, report.seconds, report.maps, strict=True
    ):
        print(f"{when}: {width}x{height}, {1000 * seconds:.1f} ms an image, mAP@0.50 {score:.4f}")
    files = f"{printable(report.cfg)} and {printable(report.weights)}"
    print(f"Wrote {files}, which are {report.speedup:.2f} times as fast.")
