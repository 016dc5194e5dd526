"""`detector map`"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack

from tqdm import tqdm

from darknetpy.cli.networks import open_network, print_heads, read_cfg_argument, read_postprocess
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments, UsageError
from darknetpy.evaluation.darknet_lines import map_lines
from darknetpy.evaluation.evaluation import further_lines
from darknetpy.evaluation.run_map import Assessment
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.datafile import read_data
from darknetpy.infer.predict import Predictor


def detector_map(arguments: Arguments) -> None:
    if (points := arguments.get("points", 0)) == 1:
        raise UsageError("-points needs two recall levels at least, or 0 for the area")
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        assessment = Assessment(data, spec)
        network = open_network(arguments, spec)

    predictor = Predictor(network, arguments.get("letter_box", False))
    print("\n calculation mAP (mean average precision)...")
    print_heads(spec)
    began = time.monotonic()
    with ExitStack() as stack:
        # Opened first, so that a wrong path costs no evaluation.
        report = stack.enter_context(atomic_write(path)) if (path := arguments.get("out")) else None
        with tqdm(total=len(assessment.validation), unit="image", leave=False, disable=None) as bar:
            result, evaluation = assessment.run(
                predictor,
                arguments.get("iou_thresh", 0.5),
                arguments.get("thresh", 0.25),
                points,
                arguments.get("coco", False),
                arguments.get("plots"),
                bar.update,
                arguments.get("review"),
                read_postprocess(arguments),
            )
        if report:
            report.write(f"{evaluation.to_json()}\n".encode())
    print("", *map_lines(result, assessment.names), sep="\n")
    print(f"Total Detection Time: {time.monotonic() - began:.0f} Seconds")
    print(*further_lines(evaluation), sep="\n")
    if folder := arguments.get("review"):
        messages.say(f"\nThe review is in {os.path.join(folder, 'index.html')}")
