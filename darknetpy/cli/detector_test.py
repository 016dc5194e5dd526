"""`detector test`"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator

from darknetpy.cli import messages
from darknetpy.cli.arguments import Arguments
from darknetpy.cli.detections import Shown
from darknetpy.cli.json_frames import json_frames
from darknetpy.cli.networks import open_network, print_heads, read_cfg_argument
from darknetpy.cli.window import Window
from darknetpy.data.images import read_image, write_image
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable

PICTURE = "predictions.jpg"


def detector_test(arguments: Arguments) -> int:
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        names = read_names(data.file("names", "data/names.list"), spec.last_head.classes)
        network = open_network(arguments, spec)

    from darknetpy.infer.predict import Predictor

    predictor = Predictor(network, arguments.get("letter_box", False))
    window = Window("predictions", not arguments.get("dont_show"))
    paths = [arguments["image"]] if arguments.get("image") else _prompted_paths()
    status = 0
    with json_frames(arguments.get("out")) as add_frame:
        for frame_id, path in enumerate(paths, 1):
            try:
                image = read_image(path, predictor.channels)
            except DarknetError as error:  # one bad line must not end a long list
                messages.say(f"error: {error}")
                status = 1
                continue
            print_heads(spec)
            began = time.perf_counter()
            (found,) = predictor([image], arguments.get("thresh", 0.25))
            milliseconds = 1000 * (time.perf_counter() - began)
            print(f"{printable(path)}: Predicted in {milliseconds:f} milli-seconds.")
            shown = Shown(found, names)
            height, width = image.shape[:2]
            for line in shown.lines(width, height, arguments.get("ext_output", False)):
                print(line)
            add_frame(shown.json_frame(frame_id, path))
            write_image(PICTURE, picture := shown.drawn_on(image))
            window.show(picture)
    return status


def _prompted_paths() -> Iterator[str]:
    while True:
        print("Enter Image Path: ", end="", flush=True)
        if not (line := sys.stdin.readline()):
            return
        if path := line.strip().lstrip("\ufeff"):
            yield path
