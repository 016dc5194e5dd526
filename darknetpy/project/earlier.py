"""A project that `init` made before: where it is, and which of today's images it knew."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darknetpy.data.media.images import image_bytes
from darknetpy.data.sets.copies import source_stem
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.labels import label_path, read_labels
from darknetpy.formats.names import read_names
from darknetpy.formats.paths import plain_spelling
from darknetpy.formats.section import without_warnings
from darknetpy.formats.text import read_lines
from darknetpy.model.official import is_official
from darknetpy.model.spec import NetworkSpec, read_spec
from darknetpy.project.cfgs.run_length import darknets_length
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.reading.class_lists import unnamed_class
from darknetpy.project.reading.contents import CONVERTED_MARK, EARLIER_MARK, entries_of
from darknetpy.project.reading.manifests import OWN_MARK, own_files_in
from darknetpy.project.record import SIDES, KnownImage, ProjectRecord, boxes_digest, read_record

_DATA_NAME = re.compile(r"obj(?:-([0-9]{1,9}))?\.data")
_DEPTH = 3  # How far below or above a folder another project of its images is looked for.


@dataclass
class EarlierProject:
    folder: Path
    record: ProjectRecord  # With the sides that the lists have now, since people edit those.
    names: list[str]
    backup: Path
    users_names: Path | None = None  # Its names file, if that is an export's and may be replaced.

    def file(self, role: str) -> Path | None:
        name = self.record.files.get(role)
        return self.folder / name if name and os.path.isfile(self.folder / name) else None

    def trained_weights(self) -> Path | None:
        """Return the best weights that its cfg has been trained to, if any."""
        outdated = self.record.outdated_weights
        return next((x for x in self.weights_files() if x.stat().st_mtime_ns not in outdated), None)

    def weights_files(self) -> list[Path]:
        stem = Path(self.record.files.get("cfg", "")).stem
        paths = (self.backup / f"{stem}_{kind}.weights" for kind in ("best", "final", "last"))
        return list(filter(os.path.isfile, paths))

    def start_weights(self) -> str | None:
        """Return the weights that its training was to start from, if they are still to be had."""
        weights = self.record.weights
        if not self.record.sources:  # The first version did not name the official weights.
            weights = Path(self.record.files.get("cfg", "")).stem
            return weights if is_official(weights) else None
        return weights if weights and (is_official(weights) or os.path.isfile(weights)) else None

    def chose_length(self, spec: NetworkSpec) -> bool:
        """Return whether its cfg's max_batches is still the one that `init` chose."""
        chosen = self.record.max_batches
        if not self.record.sources:
            images = sum(known.side == "train" for known in self.record.images)
            chosen = darknets_length(len(self.names), images)
        return spec.net.schedule.max_batches == chosen

    def recognise(self, images: Sequence[LabelledImage]) -> dict[Path, KnownImage]:
        """Find images by their content; or by their name, if saved again or moved away."""
        by_content = {known.sha256: known for known in self.record.images}
        in_place = {(known.sha256, known.path): known for known in self.record.images}
        found = {
            image.path: in_place.get((digest, str(image.path)), by_content[digest])
            for image in images
            if (digest := image.facts.digest.hex()) in by_content
        }
        taken = {known.sha256 for known in found.values()}
        new = {image.path for image in images} - set(found)
        old = {
            Path(known.path): known
            for known in self.record.images
            if known.sha256 not in taken
            and (Path(known.path) in new or not os.path.exists(known.path))
        }
        for key in _NAME_KEYS:
            olds, news = _unique(old, key), _unique(new, key)
            for shared in olds.keys() & news.keys():
                found[news[shared]] = old.pop(olds[shared])
                new.remove(news[shared])
        return found


_NAME_KEYS: tuple[Callable[[Path], Hashable], ...] = (
    lambda path: path,
    lambda path: path.parts[-3:],
    lambda path: path.parts[-2:],
    lambda path: source_stem(path.stem),
)


def _unique(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> dict[Hashable, Path]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}


def open_project(folder: Path) -> EarlierProject | None:
    """Return the project in this folder, if `init` made one there."""
    record = read_record(folder) or _first_version(folder)
    if not record:
        return None
    project = EarlierProject(folder, record, [], folder / "backup")
    _read_names(project)
    if data := project.file("data"):
        with without_warnings(), suppress(DarknetError):
            written = read_data(data).text("backup") or "backup"
            if written != os.path.join(record.folder, "backup"):
                project.backup = folder / written
    _read_sides(project)
    return project


def _read_names(project: EarlierProject) -> None:
    """The names file may rename classes, but only the record says which number each has."""
    ids, path = project.record.class_ids, project.file("names")
    listed = read_names(path) if path else []
    places = {name: place for place, name in enumerate(listed)}
    reordered = any(ids.get(name, place) != place for name, place in places.items())
    recorded = {class_id: name for name, class_id in ids.items()}
    if ids and (reordered or path not in own_files_in(project.folder)):
        project.users_names, listed = path, []
    lost = range(len(listed), max(recorded, default=-1) + 1)
    project.names = listed + [recorded.get(number, unnamed_class(number)) for number in lost]


def projects_near(source: Path, weights: str | None) -> Iterator[EarlierProject]:
    """Yield the projects that the weights come from, and those in and above the source."""
    origin = Path(os.path.abspath(weights)).parents[:2] if weights else []
    for folder in dict.fromkeys([*origin, *_folders_below(source), *source.parents[:_DEPTH]]):
        with suppress(DarknetError):
            if project := open_project(folder):
                yield project


def _folders_below(top: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        if EARLIER_MARK in files or len(Path(parent).parts) >= len(top.parts) + _DEPTH:
            folders.clear()
        if EARLIER_MARK not in files and any(map(_DATA_NAME.fullmatch, files)):
            yield Path(parent)


def _first_version(folder: Path) -> ProjectRecord | None:
    """Describe a project that has no record. Each run numbered its files; the last one counts."""
    entries = entries_of(folder)
    numbered = [(int(m[1] or 1), x) for x in entries if (m := _DATA_NAME.fullmatch(x.name))]
    for _, path in sorted(numbered, reverse=True):
        try:
            first, *lines = read_lines(path, ".data file") or [""]
        except DarknetError:
            continue
        if not first.startswith(OWN_MARK):
            continue
        keys = {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in lines)}
        keys.setdefault("names", keys.get("labels", ""))
        files = {role: Path(keys[role]).name for role in (*SIDES, "names") if keys.get(role)}
        record = ProjectRecord(os.path.dirname(keys.get("train", "")), {"data": path.name, **files})
        cfgs = [x for x in entries if x.suffix == ".cfg" and _classes_of(x) == keys.get("classes")]
        if cfgs:
            trained = {x.name.rpartition("_")[0] for x in entries_of(folder / "backup")}
            cfg = max(cfgs, key=lambda x: (x.stem in trained, x.stat().st_mtime_ns))
            record.files["cfg"] = cfg.name
        return record
    return None


def _classes_of(cfg: Path) -> str:
    with without_warnings(), suppress(DarknetError):
        return str(read_spec(cfg).classes)
    return ""


def _read_sides(project: EarlierProject) -> None:
    images = project.record.images
    places = {known.listed: place for place, known in enumerate(images)}
    for side in SIDES:
        path = project.file(side)
        for line in filter(None, map(str.strip, read_lines(path, "image list") if path else [])):
            line = line if line in places else plain_spelling(line)
            if line in places:
                images[places[line]] = images[places[line]]._replace(side=side)
            elif not line.startswith("#"):
                images.append(_from_line(line, side, project))


def _from_line(line: str, side: str, project: EarlierProject) -> KnownImage:
    listed = project.folder / line
    if listed.is_relative_to(project.record.folder):  # The project may have moved.
        listed = project.folder / listed.relative_to(project.record.folder)
    digest, boxes = f"unknown:{line}", np.empty((0, 5), np.float32)
    with suppress(DarknetError):
        digest = hashlib.sha256(image_bytes(listed)).hexdigest()
    with suppress(DarknetError):
        rows = [box[:5] for box in read_labels(label_path(listed)).boxes]
        boxes = np.array(rows, np.float32).reshape(-1, 5)
    converted = any(os.path.exists(folder / CONVERTED_MARK) for folder in listed.parents)
    path = os.readlink(listed) if converted and listed.is_symlink() else str(listed)
    classes = sorted(set(boxes[:, 4].astype(int).tolist()))
    return KnownImage(path, line, digest, side, classes, boxes_digest(boxes))
