"""`detector valid` and `detector recall`"""

from __future__ import annotations

import sys
import time
from dataclasses import replace

from tqdm import tqdm

from darknetpy.cli.networks import (
    open_predictor,
    print_heads,
    read_model,
    read_postprocess,
    start_model,
)
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.dataset import load_validation_set, refuse_unreadable
from darknetpy.evaluation.ignored import split_ignored
from darknetpy.evaluation.run_map import data_set_classes
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.datafile import read_data
from darknetpy.formats.lists import read_list
from darknetpy.formats.printable import counted, excerpt, printable, suggestion


def detector_valid(arguments: Arguments) -> None:
    with messages.held_back():
        data = read_data(arguments["data"])
        model = read_model(arguments, data, named=False)
        names, renumbering = data_set_classes(data, model.spec, model.names)
        if model.spec.tree and "map" in data:
            raise data.error(
                "map", "results cannot be mapped out of a class tree: remove `map` for its own"
            )
        images = read_list(list_path := data.list_for(arguments.get("split", "valid")))
        refuse_unreadable(list_path, images)
        from darknetpy.evaluation.results import FORMATS, ResultFiles, detect_all

        if (kind := (data.text("eval") or "voc").lower()) not in FORMATS:
            unknown = f"eval = {excerpt(kind)} is none of {', '.join(FORMATS)}."
            if hint := suggestion(kind, FORMATS):
                raise data.error("eval", unknown + hint)
            data.warn("eval", f"{unknown} As in Darknet, the results are in voc's format.")
            kind = "voc"
        postprocess = replace(read_postprocess(arguments, model), renumbering=renumbering)
        model = start_model(arguments, model)
    files = ResultFiles(data.folder("results", "results"), arguments.get("out"), images, names)
    make_folder((files.folder / (files.stem or "_")).parent)
    print_heads(model.spec)
    began = time.monotonic()
    results = detect_all(open_predictor(arguments, model), images, postprocess)
    with tqdm(results, total=len(images), unit="image", leave=False, disable=None) as bar:
        place = FORMATS[kind](files, bar)
    print(f"The results for {counted(len(images), 'image')} are in {printable(place)}")
    print(f"Total Detection Time: {time.monotonic() - began:f} Seconds", file=sys.stderr)


def detector_recall(arguments: Arguments) -> None:
    with messages.held_back():
        data = read_data(arguments["data"])
        model = read_model(arguments, data, named=False)
        classes = model.spec.last_head.classes
        if model.names:
            classes = len(data_set_classes(data, model.spec, model.names)[0])
        whole = load_validation_set(data.list_for(arguments.get("split", "valid")), classes)
        validation, _ = split_ignored(whole, None, classes)
        postprocess = read_postprocess(arguments, model)
        model = start_model(arguments, model)

    from darknetpy.evaluation.recall import running_recall

    predictor = open_predictor(arguments, model)
    if not model.names:  # Darknet ignores the cfg's key here, but a record's settings count
        predictor.letter_box = arguments.get("letter_box", False)
    for total in running_recall(predictor, validation, postprocess):
        print(total.line(), file=sys.stderr)
