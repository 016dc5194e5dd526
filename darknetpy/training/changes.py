"""What has changed in a project since its checkpoint was saved."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence

from darknetpy.data.sets.class_set import ClassSet
from darknetpy.data.sets.dataset import DetectionSet
from darknetpy.formats.model_record import ModelRecord
from darknetpy.formats.section import Section
from darknetpy.formats.training_state import Record
from darknetpy.model.classes import match_classes
from darknetpy.model.spec import NetworkSpec

_KEYS_SHOWN = 6


def has_other_classes(earlier: ModelRecord, names: Sequence[str] | None) -> bool:
    """Whether classes were added, removed or reordered, and not merely renamed."""
    if earlier.names is None or names is None:
        return False
    return match_classes(earlier.names, names) != list(range(len(names)))


def changed_keys(earlier: NetworkSpec, spec: NetworkSpec) -> list[str]:
    """Return the plan's line on the keys that differ between two cfgs with the same layers."""
    changes: list[str] = []
    for before, now in zip(_sections(earlier), _sections(spec), strict=True):
        old, new = dict(before.items()), dict(now.items())
        keys = [
            key for key in old | new if key in now.known_keys() and old.get(key) != new.get(key)
        ]
        changes += (f"{key} in [{now.name}]" for key in keys)
    changes = list(dict.fromkeys(changes))
    more = f" and {len(changes) - _KEYS_SHOWN} more" if changes[_KEYS_SHOWN:] else ""
    listed = ", ".join(changes[:_KEYS_SHOWN])
    return [f"Changed since the checkpoint: {listed}{more}"] if changes else []


def note_data(record: Record, lists: dict[str, DetectionSet | ClassSet]) -> list[str]:
    """Put a hash of each list in the record, and return a line for each that had another."""
    now = {name: _digest(dataset) for name, dataset in lists.items()}
    changed = [name for name in now if record.data_sha256.get(name, now[name]) != now[name]]
    record.data_sha256 |= now
    return [f"Changed since the checkpoint: the {name} list or its labels" for name in changed]


def _sections(spec: NetworkSpec) -> Iterator[Section]:
    yield spec.net_section
    yield from (layer.section for layer in spec.layers)


def _digest(dataset: DetectionSet | ClassSet) -> str:
    """Folders are left out, so that a project may move."""
    digest = hashlib.sha256(b"\0".join(os.fsencode(image.name) for image in dataset.images))
    if isinstance(dataset, DetectionSet):
        digest.update(dataset.boxes.tobytes() + dataset.offsets.tobytes())
    else:
        digest.update(repr(dataset.class_ids).encode())
    return digest.hexdigest()
