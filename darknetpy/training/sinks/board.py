"""The sink for `-tensorboard`. It uses TensorBoard's own writer, since torch's imports torch."""

from __future__ import annotations

import time
from typing import Any

from darknetpy.formats.atomic import make_folder
from darknetpy.optional import require
from darknetpy.training.events import Event, Planned, Scored, Stepped

_FLUSH_SECONDS = 10


class TensorBoardSink:
    def __init__(self, folder: str) -> None:
        require("-tensorboard", "tensorboard")
        self._folder = make_folder(folder, "Give -tensorboard another.").absolute()
        self._writer: Any = None
        self._score_name = ""

    def __call__(self, event: Event) -> None:
        if isinstance(event, Planned):
            from tensorboard.summary.writer.event_file_writer import EventFileWriter

            self._writer = EventFileWriter(str(self._folder), flush_secs=_FLUSH_SECONDS)
            self._score_name = event.score_name
            # Hides what an earlier run logged after the checkpoint that this one starts from.
            self._add(event.iteration + 1, session_log={"status": "START"})
        elif isinstance(event, Stepped):
            values = {
                "train/loss": event.loss,
                "train/average_loss": event.average_loss,
                "train/learning_rate": event.rate,
                "speed/images_per_second": event.images_per_second,
                "speed/waiting_share": event.waiting_share,
            }
            self._add_scalars(event.iteration, values)
        elif isinstance(event, Scored):
            scores = {f"valid/{self._score_name}": event.score, "valid/loss": event.loss}
            for one in event.details.get("classes", ()):
                scores[f"class_ap/{one['class_id']} {one['name']}"] = one["ap"]
            self._add_scalars(event.iteration, scores)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _add_scalars(self, iteration: int, values: dict[str, Any]) -> None:
        known = [{"tag": tag, "simple_value": x} for tag, x in values.items() if x is not None]
        self._add(iteration, summary={"value": known})

    def _add(self, iteration: int, **content: Any) -> None:
        from tensorboard.compat.proto import event_pb2

        if self._writer:
            self._writer.add_event(
                event_pb2.Event(wall_time=time.time(), step=iteration, **content)
            )
