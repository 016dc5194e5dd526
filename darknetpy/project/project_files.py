"""Writes what `init` has planned. It replaces only its own files, and keeps those aside."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.origins import ORIGINS_FILE, earlier_origins_json, origins_json
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.formats.text import read_lines
from darknetpy.project.converted_folder import write_converted
from darknetpy.project.earlier import EarlierProject
from darknetpy.project.labelled_images import LabelledImage
from darknetpy.project.new_project import Plan
from darknetpy.project.reading.contents import EARLIER_MARK, entries_of
from darknetpy.project.reading.manifests import OWN_MARK, own_files_in
from darknetpy.project.record import RECORD_FILE, SIDES, KnownImage, ProjectRecord, boxes_digest

_OUR_KEYS = ("classes", *SIDES, "names", "labels", "backup")


class Written(NamedTuple):
    data: Path
    cfg: Path
    weights: str | None  # To start from: a path, or an official model.
    source_names: Path | None
    earlier: Path | None  # Where the files that were replaced are now.


def write_project(plan: Plan, folder: Path) -> Written:
    """The paths in the files are absolute, so that they work from anywhere."""
    images = [image for side in plan.sides.values() for image in side]
    detects = bool(plan.cfg.spec.heads)
    links = write_converted(images, folder) if detects else {}
    # train.txt beside train.jpg would be taken for its labels.
    labels = {image.path.with_suffix(".txt") for image in images if image.path.parent == folder}
    ours = own_files_in(folder)
    if plan.own and plan.own.users_names:
        ours.discard(plan.own.users_names)
    places = _Places(folder, plan.own, frozenset(ours), labels)
    for side, own in plan.sides.items():
        if own:
            places.add(side, f"{side}.txt", [links.get(image.path, image.path) for image in own])
    places.add("names", "obj.names", plan.whole.classes.names)
    places.add("cfg", f"{plan.cfg.name}.cfg", plan.cfg.text.splitlines())
    ours |= {path for path in places.contents if not os.path.lexists(path)}
    places.add("data", "obj.data", _data_lines(plan, places.paths, ours, folder))

    changed = {path: content for path, content in places.contents.items() if _read(path) != content}
    weights, aside = plan.weights, None
    if plan.own and (changed or plan.changes):
        aside = _set_aside(plan.own, images)
        if weights and Path(os.path.abspath(weights)).parent == plan.own.backup:
            kept = aside / "backup" / Path(weights).name
            weights = str(kept) if kept.exists() else weights
        for side in SIDES:
            if (path := plan.own.file(side)) in ours and path and path not in places.contents:
                path.unlink()
    for path, content in changed.items():
        _write(path, content)
    record = _record(plan, folder, places.paths, links, weights)
    # Training reads a label file that is not copied as it is then, but not the list of its classes.
    origins = (
        path
        for image in images
        for path in image.origins
        if image.path in links or str(path) != image.label_file
    )
    lists = [record.files[side] for side in SIDES if side in record.files]
    _write(folder / ORIGINS_FILE, origins_json(folder, lists, origins))
    _write(folder / RECORD_FILE, record.to_json())
    names = None
    if plan.source_names and plan.earlier:
        names = (aside or plan.earlier.folder) / plan.earlier.record.files["names"]
    return Written(places.paths["data"], places.paths["cfg"], weights, names, aside)


class _Places:
    """Finds each file's path: the project's own, or else the first that holds nothing else."""

    def __init__(
        self, folder: Path, own: EarlierProject | None, ours: Set[Path], reserved: Set[Path]
    ) -> None:
        self._folder, self._listed, self._reserved = folder, ours, reserved
        self._own = {role: folder / name for role, name in own.record.files.items()} if own else {}
        self.paths: dict[str, Path] = {}
        self.contents: dict[Path, bytes] = {}

    def add(self, role: str, name: str, lines: Iterable[object]) -> None:
        content = _text(lines)
        wanted, own = self._folder / name, self._own.get(role)
        # A user's list or names file that happened to be the same as ours stays the user's.
        same_model = own and re.fullmatch(f"{re.escape(wanted.stem)}(-[0-9]+)?", own.stem)
        is_ours = own in self._listed or role == "data" or (role == "cfg" and same_model)
        if not (own and is_ours):
            siblings = (wanted.with_stem(wanted.stem + number) for number in numbering("-"))
            own = next(x for x in siblings if _read(x) == content or self._is_free(x))
        self.paths[role], self.contents[own] = own, content

    def _is_free(self, path: Path) -> bool:
        return not os.path.lexists(path) and path not in self._reserved


def _data_lines(plan: Plan, paths: Mapping[str, Path], ours: set[Path], folder: Path) -> list[str]:
    files = {role: paths[role] for role in (*SIDES, "names") if role in paths}
    # So that a later run does not take our own lists for the export's split.
    mark = " ".join([OWN_MARK, *(path.name for path in files.values() if path in ours)])
    if not plan.cfg.spec.heads:
        files["labels"] = files.pop("names")
    backup = make_folder(plan.own.backup if plan.own else folder / "backup")
    keys = {"classes": len(plan.whole.classes.names), **files, "backup": backup}
    old = plan.own and plan.own.file("data")
    added = [x for x in read_lines(old, ".data file") if _is_the_users(x)] if old else []
    return [mark, *(f"{key} = {value}" for key, value in keys.items()), *added]


def _is_the_users(line: str) -> bool:
    key = line.partition("=")[0].strip()
    return bool(key) and key not in _OUR_KEYS and not line.startswith(OWN_MARK)


def _record(
    plan: Plan,
    folder: Path,
    paths: Mapping[str, Path],
    links: Mapping[Path, Path],
    weights: str | None,
) -> ProjectRecord:
    images = [
        KnownImage(
            str(image.path),
            str(links.get(image.path, image.path)),
            image.facts.digest.hex(),
            side,
            sorted(set(image.boxes[:, 4].astype(int).tolist())),
            boxes_digest(image.boxes),
            image.guessed,
        )
        for side, own in plan.sides.items()
        for image in own
    ]
    present = {known.sha256 for known in images}
    if plan.earlier:  # An image that comes back must find its side again.
        images += [
            known._replace(listed="")
            for known in plan.earlier.record.images
            if known.sha256 not in present
        ]
    outdated = plan.own.record.outdated_weights if plan.own else []
    if plan.own and not plan.earlier:
        outdated = [path.stat().st_mtime_ns for path in plan.own.weights_files()]
    classes = plan.whole.classes
    in_sources = set(classes.ids.values())
    unused = {name: number for number, name in enumerate(classes.names) if number not in in_sources}
    return ProjectRecord(
        str(folder),
        {role: path.name for role, path in paths.items()},
        plan.sources,
        unused | classes.ids,
        images,
        os.path.abspath(weights) if weights and os.path.isfile(weights) else weights,
        plan.flags,
        plan.cfg.chosen_length,
        plan.keep_split,
        outdated,
    )


def _set_aside(project: EarlierProject, images: Sequence[LabelledImage]) -> Path:
    """Copy the project's files to earlier/N, where they work as they did, with its best weights."""
    top = make_folder(project.folder / "earlier")
    aside = next(x for x in (top / str(number) for number in count(1)) if not os.path.lexists(x))
    make_folder(aside / "backup")
    _write(aside / EARLIER_MARK, b"")
    moved = [name for role, name in project.record.files.items() if role != "data"]
    for name in moved:
        if (content := _read(project.folder / name)) is not None:
            _write(aside / name, content)
    if project.users_names:
        _write(aside / project.users_names.name, _text(project.names))
    _write(aside / ORIGINS_FILE, _earlier_origins(project, images))
    if data := project.file("data"):
        lines = [_in_folder(line, moved, aside) for line in read_lines(data, ".data file")]
        _write(aside / data.name, _text(lines))
    kept = tuple(path.name for path in project.weights_files())
    for path in entries_of(project.backup):
        if path.name.startswith(kept) and not path.name.endswith((".state", ".new")):
            _link(path, aside / "backup" / path.name)
    return aside


def _earlier_origins(project: EarlierProject, images: Sequence[LabelledImage]) -> bytes:
    """Copies of labels stay as they were. The user's own files hold only while their ids do."""
    in_place = {known.path for known in project.record.images if known.listed == known.path}
    watched, outdated = set[Path](), set[Path]()
    for image in (x for x in images if str(x.path) in in_place):
        origins = (path for path in image.origins if str(path) != image.label_file)
        (watched if image.label_file else outdated).update(origins)
    lists = [name for role, name in project.record.files.items() if role in SIDES]
    return earlier_origins_json(project.folder, lists, watched, outdated)


def _in_folder(line: str, moved: Iterable[str], aside: Path) -> str:
    key, _, value = map(str.strip, line.partition("="))
    if key == "backup":
        return f"backup = {aside / 'backup'}"
    if key in _OUR_KEYS and Path(value).name in moved:
        return f"{key} = {aside / Path(value).name}"
    return line


def _link(path: Path, link: Path) -> None:
    """Training replaces a file and never writes into it, so a hard link keeps the old content."""
    with suppress(OSError):
        os.link(path, link)
        return
    try:
        shutil.copyfile(path, link)
    except OSError as error:
        raise DarknetError(f"cannot keep a copy of {path}: {error.strerror}.", link) from None


def _text(lines: Iterable[object]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None


def _write(path: Path, content: bytes) -> None:
    if _read(path) != content:
        with atomic_write(path) as file:
            file.write(content)
