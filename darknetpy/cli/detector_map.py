"""`detector map`"""

from __future__ import annotations

import time

from tqdm import tqdm

from darknetpy.cli import messages
from darknetpy.cli.arguments import Arguments, UsageError
from darknetpy.cli.networks import open_network, print_heads, read_cfg_argument
from darknetpy.data.dataset import load_validation_set
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names


def detector_map(arguments: Arguments) -> None:
    if (points := arguments.get("points", 0)) == 1:
        raise UsageError("-points needs two recall levels at least, or 0 for the area")
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        classes = spec.last_head.classes
        names = read_names(data.file("names", "data/names.list"), classes)
        validation = load_validation_set(data.valid_list(), classes)
        network = open_network(arguments, spec)

    from darknetpy.evaluate.batches import default_batch
    from darknetpy.evaluate.detector import DetectorScore, load_difficult
    from darknetpy.evaluate.report import map_lines
    from darknetpy.infer.predict import Predictor

    difficult = load_difficult(data, validation, classes)
    predictor = Predictor(network, arguments.get("letter_box", False))
    score = DetectorScore(spec, arguments.get("iou_thresh", 0.5), arguments.get("thresh", 0.25))
    print("\n calculation mAP (mean average precision)...")
    print_heads(spec)
    began = time.monotonic()
    with tqdm(total=len(validation), unit="image", leave=False, disable=None) as bar:
        images, batch = range(len(validation)), default_batch(network.device)
        score.measure(predictor, validation, images, batch, difficult, lambda *_: bar.update())
    print("", *map_lines(score.result(points), names), sep="\n")
    print(f"Total Detection Time: {time.monotonic() - began:.0f} Seconds")
