"""Writes a model as one zip to hand over."""

from __future__ import annotations

from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import record_bytes, sha256_of
from darknetpy.formats.model_zip import open_zip, write_zip
from darknetpy.formats.outputs import refuse_overwriting
from darknetpy.formats.weights import weights_chunks
from darknetpy.model.calibrated import stored_calibration
from darknetpy.model.model import Model
from darknetpy.model.records import make_record


def write_archive(model: Model, path: StrPath) -> list[str]:
    """Write Darknet's three files, the record and any calibration, and return their names."""
    for layer in model.spec.layers:
        if key := next(filter(layer.section.has_value, ("tree", "map")), None):
            raise layer.section.error(
                key, f"{key} names a further file, which a zip cannot hold: copy the files instead"
            )
    refuse_overwriting(path, model.weights_path, kind="zip")
    _refuse_other_zip(path)
    record = make_record(model.spec, model.names, model.best_thresh, model.tile_scales)
    weights = list(weights_chunks(model.seen, model.stored_arrays()))
    endings = {
        ".cfg": [record.cfg.encode(errors="replace")],
        ".weights": weights,
        ".names": [f"{name}\n".encode(errors="replace") for name in model.class_names],
        ".weights.json": [record_bytes(record, sha256_of(weights))],
    }
    if calibration := stored_calibration(model):
        endings[".int8.json"] = [calibration]
    members = {Path(path).stem + ending: chunks for ending, chunks in endings.items()}
    write_zip(path, members)
    return list(members)


def _refuse_other_zip(path: StrPath) -> None:
    """A data set is often a zip too."""
    if Path(path).is_file() and Path(path).stat().st_size:
        try:
            with open_zip(path) as archive:
                archive.record()
        except DarknetError:
            raise DarknetError(
                "this is no model's zip, and is not overwritten. Name another output.", path
            ) from None
