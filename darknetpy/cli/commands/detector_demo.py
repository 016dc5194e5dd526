"""`detector demo`"""

from __future__ import annotations

import itertools
import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from darknetpy.cli import interrupts
from darknetpy.cli.networks import open_model, open_predictor, read_postprocess, read_thresh
from darknetpy.cli.output import messages
from darknetpy.cli.output.frames import FrameOutputs
from darknetpy.cli.output.json_lines import json_lines
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.video import VideoSource
from darknetpy.data.media.video_decoding import Frame
from darknetpy.errors import UsageError
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.outputs import same_file
from darknetpy.formats.printable import printable
from darknetpy.infer.side_by_side import MOST_AT_ONCE, map_side_by_side
from darknetpy.results.tracking import Tracker, require_tracking
from darknetpy.results.video_input import detect_in_frame
from darknetpy.results.visible import VisibleDetections

_CLEAR_SCREEN = "\033[H\033[J"


def detector_demo(arguments: Arguments) -> None:
    if arguments.get("track"):
        require_tracking()
    with ExitStack() as stack:
        print_line = stack.enter_context(json_lines()) if arguments.get("jsonl") else None
        _run(arguments, print_line)


def _run(arguments: Arguments, print_line: Callable[[str], None] | None) -> None:
    with messages.held_back():
        model = open_model(arguments)
        predictor = open_predictor(arguments, model)
    camera, thresh = arguments.get("c", 0), read_thresh(arguments, model)
    names, postprocess = model.class_names, read_postprocess(arguments, model)
    source = VideoSource(arguments.get("video", camera), arguments.get("insecure", False))
    if prefix := arguments.get("prefix"):
        _check_prefix(prefix, source)
    with source, ExitStack() as stack:
        named = "video" in arguments.values
        print(f"video file: {printable(source.name)}" if named else f"Webcam index: {camera}")
        tracker = Tracker(source.rate) if arguments.get("track") else None
        if tracker:
            stack.callback(_print_counts, tracker)
        stack.enter_context(interrupts.held())  # so that no signal cuts the closing of a file short
        outputs = FrameOutputs(arguments, source, stack)
        stack.enter_context(interrupts.allowed())
        console = _Console(arguments, outputs.notes)

        def detect(frame: Frame) -> tuple[Frame, VisibleDetections]:
            found = detect_in_frame(predictor, postprocess, frame.pixels, thresh)
            return frame, VisibleDetections(found, names)

        # A camera's frame should not wait for later ones.
        most = MOST_AT_ONCE if model.device.type == "cpu" and not source.live else 1
        results = map_side_by_side(detect, _frames(arguments, source), most)
        for number, (frame, visible) in enumerate(stack.enter_context(closing(results)), 1):
            if tracker:
                tracker.update(visible, *source.size, frame.number)
            goes_on = outputs.add(number, frame, visible)
            if print_line:
                print_line(visible.json_line(number, None))
            else:
                console.print_frame(number, visible, frame.pixels.shape[1::-1])
            if not goes_on:
                break
    print("input video stream closed. ")
    if arguments.get("out_filename"):
        print("output_video_writer closed. ")


def _frames(arguments: Arguments, source: VideoSource) -> Iterator[Frame]:
    end = time.monotonic() + (arguments.get("time_limit_sec") or math.inf)
    frames = source.frames()
    if arguments.get("benchmark"):
        pixels = next(frames).pixels
        frames = (Frame(pixels, number, number / source.rate) for number in itertools.count())
    for frame in frames:
        yield frame
        if time.monotonic() > end:
            return


class _Console:
    """Prints Darknet's lines for each frame."""

    def __init__(self, arguments: Arguments, notes: list[str]) -> None:
        self._with_boxes = not (arguments.get("benchmark") or arguments.get("dontdraw_bbox"))
        self._with_places = arguments.get("ext_output", False)
        # A terminal is cleared for each frame, which would wipe out the streams' URLs.
        self._top = "\n".join([_CLEAR_SCREEN, *notes, ""]) if notes else _CLEAR_SCREEN
        self._began = self._before = time.monotonic()

    def print_frame(self, number: int, visible: VisibleDetections, size: tuple[int, ...]) -> None:
        now = max(time.monotonic(), self._before + 1e-6)
        width, height = size
        print(
            self._top * sys.stdout.isatty() + "Objects:\n",
            *(visible.video_lines(width, height, self._with_places) if self._with_boxes else ()),
            f"\nFPS:{1 / (now - self._before):.1f} \t AVG_FPS:{number / (now - self._began):.1f}",
            sep="\n",
        )
        self._before = now


def _print_counts(tracker: Tracker) -> None:
    counts = tracker.counts
    print(f"Distinct objects: {sum(counts.values())}")
    for name, count in counts.items():
        print(f"  {printable(name)}: {count}")


def _check_prefix(prefix: str, source: VideoSource) -> None:
    stem = Path(f"{prefix}_")
    make_folder(stem.parent)
    ours = re.compile(rf"{re.escape(stem.name)}\d{{8}}\.jpg")
    for path in source.images or [Path(source.name)]:
        if ours.fullmatch(path.name) and same_file(stem.parent, path.parent):
            raise UsageError("-prefix would overwrite the input images: choose another")
