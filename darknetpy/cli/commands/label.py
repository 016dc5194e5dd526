"""`label`"""

from __future__ import annotations

import os

import cv2
import numpy as np

from darknetpy.api.labelling import write_prelabels
from darknetpy.cli.networks import (
    open_predictor,
    read_model,
    read_postprocess,
    read_thresh,
    with_guessed_names,
)
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.images import Pixels
from darknetpy.formats.printable import counted, printable
from darknetpy.model.loading import place_model
from darknetpy.results.prelabel_zip import ORDER_FILE
from darknetpy.results.prelabels import Guess, guesses_of

_MOST_NAMED = 10


def label(arguments: Arguments) -> None:
    model = with_guessed_names(read_model(arguments), "cfg/coco.data")
    thresh, postprocess = read_thresh(arguments, model), read_postprocess(arguments, model)
    device, precision = next(iter(arguments.devices), None), arguments.get("precision", "fp32")
    predictor = open_predictor(arguments, place_model(model, device, precision))

    def guess(rgb: Pixels) -> list[Guess]:
        image = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None] if predictor.channels == 1 else rgb
        (found,) = postprocess.detect(predictor, [np.asarray(image, np.uint8)], thresh)
        return guesses_of(found.boxes, found.scores, (rgb.shape[1], rgb.shape[0]))

    name = os.path.basename(arguments.get("weights", arguments["cfg"]))
    source, output, every = arguments["source"], arguments["output"], arguments.get("every")
    written = write_prelabels(guess, model.class_names, name, source, output, every)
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
