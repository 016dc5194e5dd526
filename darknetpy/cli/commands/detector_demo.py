"""`detector demo`"""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from darknetpy.cli.networks import open_network, open_predictor, read_cfg_argument
from darknetpy.cli.output import messages
from darknetpy.cli.output.destinations import refuse_overwriting, same_file
from darknetpy.cli.output.json_frames import json_frames
from darknetpy.cli.output.window import Window
from darknetpy.cli.parsing.arguments import Arguments, UsageError
from darknetpy.data.media.images import Pixels, write_image
from darknetpy.data.media.video import VideoSource, video_writer
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.datafile import read_data
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import printable
from darknetpy.infer.shown import Shown, without_classes

if TYPE_CHECKING:
    from darknetpy.infer.predict import Predictor

_CLEAR_SCREEN = "\033[H\033[J"


def detector_demo(arguments: Arguments) -> None:
    _check_outputs(arguments)
    with messages.held_back():
        data, spec = read_data(arguments["data"]), read_cfg_argument(arguments)
        classes = spec.last_head.classes
        names = read_names(data.file("names", "data/names.list"), classes, extra_ok=True)
        predictor = open_predictor(arguments, open_network(arguments, spec))
    camera = arguments.get("c", 0)
    with ExitStack() as stack:
        source = stack.enter_context(VideoSource(arguments.get("video", camera)))
        named = "video" in arguments.values
        print(f"video file: {printable(source.name)}" if named else f"Webcam index: {camera}")
        _run(arguments, source, predictor, names, stack)
        print("input video stream closed. ")
    if arguments.get("out_filename"):
        print("output_video_writer closed. ")


def _run(
    arguments: Arguments,
    source: VideoSource,
    predictor: Predictor,
    names: list[str],
    stack: ExitStack,
) -> None:
    prefix, film, benchmark = map(arguments.get, ("prefix", "out_filename", "benchmark"))
    add_json = stack.enter_context(json_frames(arguments.get("json_file_output")))
    add_frame = stack.enter_context(video_writer(film, source.rate, source.size)) if film else None
    window = Window("Demo", not (arguments.get("dont_show") or prefix or benchmark))
    with_boxes = not (benchmark or arguments.get("dontdraw_bbox"))
    frames: Iterable[Pixels] = itertools.repeat(next(iter(source))) if benchmark else source
    began = before = time.monotonic()
    for number, frame in enumerate(frames, 1):
        (found,) = predictor([_as_input(frame, predictor)], arguments.get("thresh", 0.25))
        shown = Shown(without_classes(found, arguments.get("skip_classes", ())), names)
        lines = shown.video_lines(*source.size, arguments.get("ext_output", False))
        if arguments.get("json_file_output"):
            add_json(shown.json_frame(number, None))
        if with_boxes and (prefix or film or window.wanted):
            frame = shown.drawn_on(frame)
        if prefix:
            write_image(f"{prefix}_{number:08d}.jpg", frame, quality=95)
        if add_frame:
            add_frame(frame)
        goes_on = window.show(frame, milliseconds=1)
        now = max(time.monotonic(), before + 1e-6)
        print(
            _CLEAR_SCREEN * sys.stdout.isatty() + "Objects:\n",
            *(lines if with_boxes else ()),
            f"\nFPS:{1 / (now - before):.1f} \t AVG_FPS:{number / (now - began):.1f}",
            sep="\n",
        )
        before = now
        if not goes_on or 0 < arguments.get("time_limit_sec", 0) < now - began:
            return


def _as_input(frame: Pixels, predictor: Predictor) -> Pixels:
    """Darknet resizes video with OpenCV, unless it letterboxes."""
    size = predictor.width, predictor.height
    image = frame if predictor.letter_box else cv2.resize(frame, size)
    if predictor.channels == 1:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return np.asarray(image, np.uint8)


def _check_outputs(arguments: Arguments) -> None:
    video = arguments.get("video", "")
    for flag in ("out_filename", "json_file_output"):
        refuse_overwriting(arguments.get(flag), *map(arguments.get, arguments.command.slots))
    if prefix := arguments.get("prefix"):
        pattern, source = Path(f"{prefix}_%08d.jpg"), Path(video)
        make_folder(pattern.parent)
        alike = source.name.startswith(pattern.name.rpartition("%")[0]) and source.suffix == ".jpg"
        if alike and same_file(pattern.parent, source.parent):
            raise UsageError("-prefix would overwrite the input images: choose another")
