"""`detector test` and `detect`"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing

from darknetpy.cli import interrupts
from darknetpy.cli.image_inputs import ImageInputs
from darknetpy.cli.networks import (
    open_predictor,
    print_heads,
    read_model,
    read_postprocess,
    read_thresh,
    start_model,
    with_guessed_names,
)
from darknetpy.cli.output import messages
from darknetpy.cli.output.json_lines import json_lines
from darknetpy.cli.output.pictures import PictureWriter
from darknetpy.cli.output.window import Window
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.images import Pixels
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import DataFile, read_data
from darknetpy.formats.growing import growing_json_array
from darknetpy.formats.tables import growing_csv, is_csv
from darknetpy.infer.predict import RawDetections
from darknetpy.model.classes import Renumbering
from darknetpy.model.model import Model
from darknetpy.results.postprocess import renumbered
from darknetpy.results.visible import COLUMNS, VisibleDetections

# Takes an image's detections, its number, its path and its size.
_AddResult = Callable[[VisibleDetections, int, str, tuple[int, int]], None]


def detector_test(arguments: Arguments) -> int:
    with messages.held_back():
        data = read_data(arguments["data"]) if "data" in arguments.values else None
        return _detect(arguments, read_model(arguments, data), 0.25, data)


def detect(arguments: Arguments) -> int:
    with messages.held_back():
        model = read_model(arguments)
        if model.spec.last_head:  # an error for a classifier, before any word on names
            model = with_guessed_names(model, "cfg/coco.data")
        return _detect(arguments, model, 0.24)


def _detect(
    arguments: Arguments, model: Model, usual_thresh: float, data: DataFile | None = None
) -> int:
    inputs = ImageInputs(arguments.get("image"), arguments.get("more_images", ()))
    thresh = read_thresh(arguments, model, usual_thresh)
    postprocess, names = read_postprocess(arguments, model), model.class_names
    saves_labels = arguments.get("save_labels")
    label_names, label_ids = _label_classes(model, data if saves_labels else None)
    with ExitStack() as stack:
        print_line = stack.enter_context(json_lines()) if arguments.get("jsonl") else None
        predictor = open_predictor(arguments, start_model(arguments, model))
        messages.release()
        add_result = _open_results(out, stack) if (out := arguments.get("out")) else None
        pictures, folder = None, arguments.get("out_folder")
        if folder or not print_line:  # a program that reads lines may run in a read-only folder
            pictures = stack.enter_context(closing(PictureWriter(inputs, folder)))
        wanted = not (arguments.get("dont_show") or print_line or (pictures and pictures.folder))
        window = stack.enter_context(Window("predictions", wanted))
        if saves_labels:  # imported here, since one photo from the shell should start quickly
            from darknetpy.cli.output.label_summary import LabelSaver

            model_name = os.path.basename(arguments.get("weights", arguments["cfg"]))
            labels = stack.enter_context(closing(LabelSaver(thresh, label_names, model_name)))

        def answer_fault(frame_id: int, path: str, error: DarknetError) -> None:
            if print_line:
                frame = {"frame_id": frame_id, "filename": path, "objects": []}
                print_line(json.dumps({**frame, "error": error.message}))

        def find(image: Pixels) -> RawDetections:
            return postprocess.detect(predictor, [image], thresh)[0]

        protect = pictures.protect if pictures else None
        for done in inputs.process(find, predictor.model, protect, answer_fault):
            frame_id, path, image, found = done.number, done.path, done.image, done.result
            print_heads(model.spec)
            print(done.predicted_line())
            visible = VisibleDetections(found, names)
            height, width = image.shape[:2]
            for line in visible.lines(width, height, arguments.get("ext_output", False)):
                print(line)
            with interrupts.held():
                if add_result:
                    add_result(visible, frame_id, path, (width, height))
                if saves_labels:
                    labels.save(path, renumbered(found, label_ids), (width, height))
                if pictures:
                    pictures.save(path, picture := visible.drawn_on(image))
            if print_line:
                print_line(visible.json_line(frame_id, path))
            else:
                window.show(picture)
    if pictures and pictures.folder:
        messages.say(f"The pictures are in {pictures.folder}")
    return inputs.status


def _label_classes(model: Model, data: DataFile | None) -> tuple[list[str], Renumbering | None]:
    """Return the classes for label files: the project's, which may no longer be the model's."""
    if data and "names" in data:
        from darknetpy.evaluation.run_map import data_set_classes

        return data_set_classes(data, model.spec, model.names)
    return model.class_names, None


def _open_results(path: str, stack: ExitStack) -> _AddResult:
    if is_csv(path):
        add_rows = stack.enter_context(growing_csv(path, COLUMNS))
        return lambda visible, _, image, size: add_rows(visible.table_rows(image, *size))
    add_json = stack.enter_context(growing_json_array(path))
    return lambda visible, frame_id, image, _: add_json(visible.json_frame(frame_id, image))
