"""`label`"""

from __future__ import annotations

from darknetpy.api import labelling
from darknetpy.api.detector import Detector
from darknetpy.cli.networks import read_model, with_guessed_names
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.printable import counted, printable
from darknetpy.infer.predict import NMS_LIMIT
from darknetpy.results.prelabel_zip import ORDER_FILE

_MOST_NAMED = 10


def label(arguments: Arguments) -> None:
    switches = {
        key: arguments[key] for key in ("letter_box", "tile", "agnostic") if arguments.get(key)
    }
    detector = Detector(
        arguments["cfg"],
        arguments.get("weights"),
        with_guessed_names(read_model(arguments), "cfg/coco.data").names,
        next(iter(arguments.devices), None),
        precision=arguments.get("precision"),
        overrides=arguments.overrides,
        **switches,
    )
    written = labelling.label(
        detector,
        arguments["source"],
        arguments["output"],
        thresh=arguments.get("thresh", 0.25),
        nms=arguments.get("nms_thresh", NMS_LIMIT),
        every=arguments.get("every"),
    )
    boxes, images = counted(written.boxes, "guessed box"), counted(len(written.images), "image")
    print(f"{printable(written.path)} has {images} with {boxes}. The least certain:")
    for name, certainty in zip(written.images[:_MOST_NAMED], written.certainties, strict=False):
        print(f"  {f'{certainty:.0%}' if certainty else 'none':>4}  {printable(name)}")
    print(
        f"\nIts {ORDER_FILE} lists them all.\n"
        "CVAT: import the zip into a project, as a dataset in the format CVAT 1.1.\n"
        "Label Studio: unpack it, serve images/ as local files, and use what label-studio/ has.\n"
        "Then give the tool's export to `darknetpy init EXPORT PROJECT`."
    )
