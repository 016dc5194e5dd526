"""The files in which an export describes itself: a data.yaml, or Darknet's .data file."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.paths import plain_spelling
from darknetpy.formats.text import read_lines
from darknetpy.project import notes
from darknetpy.project.reading.contents import Contents, files_above
from darknetpy.project.reading.image_index import side_in

# The first line of our own .data file. The names of the files that `init` made follow it.
OWN_MARK = "# Written by darknetpy init, with:"
YAML_SUFFIXES = (".yaml", ".yml")

_SIDES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_USUAL_YAML = ("data", "dataset")


@dataclass
class Manifest:
    path: Path
    places: list[tuple[str, Path]] = field(default_factory=list)  # A side, and its list or folder.
    missing: dict[str, str] = field(default_factory=dict)  # What it says of a side, if not found.
    names_file: Path | None = None
    keypoints: bool = False  # Label rows go on after the box.
    # What an earlier `init` wrote, if it wrote this.
    own_files: list[Path] = field(default_factory=list)


def read_manifests(contents: Contents) -> list[Manifest]:
    """Read those in the folder, and any data.yaml just above it."""
    inside = contents.with_suffix(".data", *YAML_SUFFIXES)
    of_its_set = contents.folder.name == "images"  # Else other sets' files may lie beside it.
    above = [
        path
        for path in files_above(contents.folder)
        if _is_usual_yaml(path) or (of_its_set and path.suffix in YAML_SUFFIXES)
    ]
    manifests = []
    for path in inside + above:
        try:
            manifests.append(_from_data(path) if path.suffix == ".data" else _from_yaml(path))
        except DarknetError:  # Most such files are another program's.
            if _is_usual_yaml(path) and path in inside:
                raise
    for manifest in manifests:
        if entry := manifest.missing.get("val"):
            notes.warn(f"{manifest.path}: {entry}, which is not there.")
    return manifests


def own_files_in(folder: Path) -> set[Path]:
    """Return the lists and names files that `init` has written into a folder before."""
    own = set()
    for path in folder.glob("obj*.data"):
        with suppress(DarknetError):
            own.update(_from_data(path).own_files)
    return own


def read_yaml(path: Path) -> dict[str, object]:
    import yaml

    try:  # This loader makes nothing but text, lists and dicts; so a class may be called `no`.
        keys = yaml.load("\n".join(read_lines(path, "YAML file")), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", "unreadable"),
        )
        message = f"this is not valid YAML: {problem}. Mend it, or move it away."
        raise DarknetError(message, path, mark and mark.line + 1) from None
    return keys if isinstance(keys, dict) else {}


def _is_usual_yaml(path: Path) -> bool:
    return path.suffix in YAML_SUFFIXES and path.stem in _USUAL_YAML


def _from_yaml(path: Path) -> Manifest:
    keys = read_yaml(path)
    manifest = Manifest(path, keypoints="kpt_shape" in keys)
    if "names" in keys:
        manifest.names_file = path
    elif not _is_usual_yaml(path):  # Such as a training's settings, which say `val: true`.
        return manifest
    root = top if isinstance(top := keys.get("path"), str) else ""
    for key, value in keys.items():
        for written in value if isinstance(value, list) else [value]:
            if isinstance(written, str) and written not in ("", "null", "~"):
                _add_place(manifest, key, written, root)
    return manifest


def _from_data(path: Path) -> Manifest:
    lines = read_lines(path, ".data file")
    if lines and lines[0].startswith(OWN_MARK):
        names = lines[0].removeprefix(OWN_MARK).split()
        return Manifest(path, own_files=[path.parent / name for name in names])
    manifest = Manifest(path)
    for key, _, written in (map(str.strip, line.partition("=")) for line in lines):
        if key == "names" and (found := _locate(written, path.parent)) and found.is_file():
            manifest.names_file = found
        elif written:
            _add_place(manifest, key, written)
    return manifest


def _add_place(manifest: Manifest, key: str, written: str, root: str = "") -> None:
    if side := _SIDES.get(key.lower()):
        if found := _locate(written, manifest.path.parent, root):
            manifest.places.append((side, found))
        else:
            manifest.missing[side] = f"`{key}` names {written}"


def _locate(written: str, base: Path, root: str = "") -> Path | None:
    """Return what a path means. Exports name the folders that they had when they were made."""
    path = plain_spelling(written)
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    tails = ["/".join(parts[start:]) for start in range(len(parts))][-8:]
    literal = [
        Path(os.path.normpath(os.path.join(base, top, path))) for top in (plain_spelling(root), "")
    ]
    places = [
        *(place for place in literal if place.is_relative_to(base)),
        *(base / tail for tail in tails[:1]),  # Roboflow's ../train/images is ./train/images.
        *literal,
        # A missing valid/images is not the images/ of the whole set.
        *(
            base / x
            for x in tails[1:]
            if side_in(x) or not side_in(path) or not os.path.isdir(base / x)
        ),
    ]
    return next(filter(os.path.exists, places), None)
