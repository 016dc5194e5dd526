"""`detector valid` and `detector recall`"""

from __future__ import annotations

import sys
import time

from tqdm import tqdm

from darknetpy.cli.networks import (
    open_network,
    open_predictor,
    print_heads,
    read_cfg_argument,
    read_detector_names,
)
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.sets.dataset import load_validation_set
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.datafile import read_data
from darknetpy.formats.lists import read_list
from darknetpy.formats.printable import counted, excerpt, printable, suggestion


def detector_valid(arguments: Arguments) -> None:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        names = read_detector_names(data, spec)
        if spec.tree and "map" in data:
            raise data.error(
                "map", "results cannot be mapped out of a class tree: remove `map` for its own"
            )
        images = read_list(list_path := data.valid_list())
        if not any(image.is_file() for image in images):
            raise DarknetError(f"none of its images exists: {images[0]}, for one", list_path)
        from darknetpy.evaluation.results import FORMATS, ResultFiles, detect_all

        if (kind := (data.text("eval") or "voc").lower()) not in FORMATS:
            unknown = f"eval = {excerpt(kind)} is none of {', '.join(FORMATS)}."
            if hint := suggestion(kind, FORMATS):
                raise data.error("eval", unknown + hint)
            data.warn("eval", f"{unknown} As in Darknet, the results are in voc's format.")
            kind = "voc"
        network = open_network(arguments, spec)
    files = ResultFiles(data.folder("results", "results"), arguments.get("out"), images, names)
    make_folder((files.folder / (files.stem or "_")).parent)
    print_heads(spec)
    began = time.monotonic()
    results = detect_all(open_predictor(arguments, network), images)
    with tqdm(results, total=len(images), unit="image", leave=False, disable=None) as bar:
        place = FORMATS[kind](files, bar)
    print(f"The results for {counted(len(images), 'image')} are in {printable(place)}")
    print(f"Total Detection Time: {time.monotonic() - began:f} Seconds", file=sys.stderr)


def detector_recall(arguments: Arguments) -> None:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        validation = load_validation_set(data.valid_list(), spec.last_head.classes)
        network = open_network(arguments, spec)

    from darknetpy.evaluation.recall import running_recall

    predictor = open_predictor(arguments, network)
    predictor.letter_box = arguments.get("letter_box", False)  # Darknet ignores the cfg's key here
    for total in running_recall(predictor, validation):
        print(total.line(), file=sys.stderr)
