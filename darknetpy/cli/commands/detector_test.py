"""`detector test` and `detect`"""

from __future__ import annotations

import time
from contextlib import ExitStack, closing

from darknetpy.cli import interrupts
from darknetpy.cli.image_inputs import ImageInputs, predicted_line
from darknetpy.cli.networks import (
    guess_names,
    open_network,
    open_predictor,
    print_heads,
    read_cfg_argument,
    read_detector_names,
    read_postprocess,
)
from darknetpy.cli.output import messages
from darknetpy.cli.output.destinations import refuse_overwriting
from darknetpy.cli.output.json_lines import json_lines
from darknetpy.cli.output.label_summary import LabelSummary
from darknetpy.cli.output.pictures import PictureWriter
from darknetpy.cli.output.window import Window
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.datafile import read_data
from darknetpy.formats.growing import growing_json_array
from darknetpy.model.spec import NetworkSpec
from darknetpy.results.saved_labels import save_labels
from darknetpy.results.visible import VisibleDetections


def detector_test(arguments: Arguments) -> int:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        names = read_detector_names(data, spec)
        return _detect(arguments, spec, names, arguments.get("thresh", 0.25))


def detect(arguments: Arguments) -> int:
    with messages.held_back():
        spec = read_cfg_argument(arguments)
        names = guess_names(spec, spec.last_head.classes, "cfg/coco.data")
        return _detect(arguments, spec, names, arguments.get("thresh", 0.24))


def _detect(arguments: Arguments, spec: NetworkSpec, names: list[str], thresh: float) -> int:
    refuse_overwriting(arguments.get("out"), *map(arguments.get, arguments.command.slots))
    inputs = ImageInputs(arguments.get("image"))
    with ExitStack() as stack:
        print_line = stack.enter_context(json_lines()) if arguments.get("jsonl") else None
        predictor = open_predictor(arguments, open_network(arguments, spec))
        messages.release()
        out = arguments.get("out")
        add_json = stack.enter_context(growing_json_array(out)) if out else None
        pictures = stack.enter_context(closing(PictureWriter(inputs, arguments.get("out_folder"))))
        wanted = not (arguments.get("dont_show") or pictures.folder or print_line)
        window = stack.enter_context(Window("predictions", wanted))
        labelled = stack.enter_context(closing(LabelSummary(thresh)))
        for frame_id, path, image in inputs.read(predictor.channels, before=pictures.protect):
            print_heads(spec)
            began = time.perf_counter()
            (found,) = read_postprocess(arguments).detect(predictor, [image], thresh)
            print(predicted_line(path, began))
            shown = VisibleDetections(found, names)
            height, width = image.shape[:2]
            for line in shown.lines(width, height, arguments.get("ext_output", False)):
                print(line)
            with interrupts.held():
                if add_json:
                    add_json(shown.json_frame(frame_id, path))
                if arguments.get("save_labels"):
                    save_labels(path, found)
                    labelled.add(path, found)
                pictures.save(path, picture := shown.drawn_on(image))
            if print_line:
                print_line(shown.json_line(frame_id, path))
            window.show(picture)
    if pictures.folder:
        messages.say(f"The pictures are in {pictures.folder}")
    return inputs.status
