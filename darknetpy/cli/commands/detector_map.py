"""`detector map`"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack

from tqdm import tqdm

from darknetpy.cli.networks import (
    print_heads,
    read_model,
    read_postprocess,
    read_thresh,
    start_model,
)
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.errors import UsageError
from darknetpy.evaluation.darknet_lines import map_lines
from darknetpy.evaluation.evaluation import further_lines
from darknetpy.evaluation.run_map import MapRun
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.datafile import read_data
from darknetpy.formats.tables import is_csv
from darknetpy.infer.predict import Predictor


def detector_map(arguments: Arguments) -> None:
    if (points := arguments.get("points", 0)) == 1:
        raise UsageError("-points needs two recall levels at least, or 0 for the area")
    with messages.held_back():
        data = read_data(arguments["data"])
        model = read_model(arguments, data, named=False)
        map_run = MapRun(data, model.spec, model.names, arguments.get("split", "valid"))
        thresh, postprocess = read_thresh(arguments, model), read_postprocess(arguments, model)
        model = start_model(arguments, model)

    predictor = Predictor(model, arguments.get("letter_box", False))
    print("\n calculation mAP (mean average precision)...")
    print_heads(model.spec)
    began = time.monotonic()
    with ExitStack() as stack:
        # Opened first, so that a wrong path costs no evaluation.
        report = stack.enter_context(atomic_write(path)) if (path := arguments.get("out")) else None
        with tqdm(total=len(map_run.validation), unit="image", leave=False, disable=None) as bar:
            result, evaluation = map_run.run(
                predictor,
                arguments.get("iou_thresh", 0.5),
                thresh,
                points,
                arguments.get("coco", False),
                arguments.get("plots"),
                bar.update,
                arguments.get("review"),
                postprocess,
            )
        if report:
            text = evaluation.to_csv() if is_csv(path) else f"{evaluation.to_json()}\n"
            report.write(text.encode(errors="backslashreplace"))
    print("", *map_lines(result, map_run.names), sep="\n")
    print(f"Total Detection Time: {time.monotonic() - began:.0f} Seconds")
    print(*further_lines(evaluation), sep="\n")
    if folder := arguments.get("review"):
        messages.say(f"\nThe review is in {os.path.join(folder, 'index.html')}")
