"""Trained weights in each form that users name them: a file, a model's zip, an official name."""

from __future__ import annotations

import os
from typing import NamedTuple

from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import ModelRecord, read_record
from darknetpy.formats.model_zip import is_zip, open_zip
from darknetpy.formats.weights import Weights, read_weights
from darknetpy.model.official import fetch_official, is_official, official_name_of, official_record
from darknetpy.model.records import record_spec, shared_backbone
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.weights import fits


class Trained(NamedTuple):
    weights: Weights
    record: ModelRecord | None


def read_trained(source: StrPath) -> Trained:
    """Read weights with their record. Official ones are downloaded if the cache lacks them."""
    return Trained(read_any_weights(source), find_record(source))


def read_any_weights(source: StrPath) -> Weights:
    if is_zip(source):
        with open_zip(source) as archive:
            return archive.weights()
    return read_weights(fetch_official(source) if is_official(source) else source)


def find_record(source: StrPath) -> ModelRecord | None:
    """Return the weights' record, if they have one. Nothing is downloaded."""
    if is_zip(source):
        with open_zip(source) as archive:
            return archive.record()
    return official_record(os.fspath(source)) if is_official(source) else read_record(source)


def official_backbone(spec: NetworkSpec, weights: Weights) -> Weights | None:
    """Return the shared layers of official weights that were saved by hand, for a related cfg.

    A cfg that shares under half of them is taken to be a mistake, and gets None.
    """
    if fits(spec, weights) or not (name := official_name_of(weights.path)):
        return None
    shared = shared_backbone(spec, record_spec(official_record(name), weights.path), weights)
    return shared if 2 * shared.values.size >= weights.values.size else None
