"""`init`, which makes or updates a project."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from darknetpy import values
from darknetpy.api.arguments import fraction, switch, whole_number
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.files import StrPath
from darknetpy.model.spec import read_spec
from darknetpy.project.new_project import InitOptions, Plan, plan_project
from darknetpy.project.project_files import Written, write_project
from darknetpy.project.reading.archives import is_archive, unpack_into
from darknetpy.project.record import Source
from darknetpy.system import command_line
from darknetpy.values import checked


@dataclass(frozen=True)
class Project:
    """What `init` made. `train(data, cfg, weights, **options)` is what `command` does."""

    data: Path
    cfg: Path
    weights: str | None  # To start from: a file, or the name of an official model.
    options: dict[str, bool | str]
    command: str
    names: list[str]
    train: list[Path]  # The images of each list, where the user has them.
    valid: list[Path]
    test: list[Path]
    changes: list[str]  # Since the earlier project, if there was one.
    earlier: Path | None  # The folder that keeps the files which this run replaced.
    anchor_fit: float | None  # The mean IoU of the training boxes and their best anchors.


def init(
    folder: StrPath,
    project: StrPath | None = None,
    *,
    model: StrPath | None = None,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    valid_share: float | None = None,
    seed: int = 0,
    overrides: Mapping[str, object] | None = None,
    fresh: bool = False,
    keep_split: bool = False,
    columns: str | Sequence[str] | None = None,
    exif: str | None = None,
) -> Project:
    """Make a project of the labelled images in a folder or a zip, or update one.

    It is written to `project`, and by default into the folder. `overrides` sets keys of the cfg,
    such as `width`. The others are like their flags. What it converts and leaves out is logged.
    """
    options = InitOptions(
        _path("model", model),
        _path("weights", weights),
        None if valid_share is None else fraction("valid_share", valid_share),
        whole_number("seed", seed, -(2**63)),
        checked("overrides", {} if overrides is None else overrides, values.cfg_keys),
        switch("fresh", fresh),
        switch("keep_split", keep_split),
        alone=project is None,
    )
    exif = None if exif is None else checked("exif", exif, values.choice("stored", "upright"))
    columns = None if columns is None else checked("columns", columns, _column_names)
    source, named = Path(checked("folder", folder, values.path)), _path("project", project)
    target = Path(named) if named else source
    if is_archive(source):
        target = (
            target
            if named
            else source.with_name(source.stem if source.suffix else f"{source.name}-project")
        )
        source = unpack_into(source, target)
    elif not source.is_dir():
        hint = f", such as {source.parent}" if source.is_file() else ""
        raise DarknetError(f"this is no folder. Name the one that holds the images{hint}.", source)
    names = _path("names", names)
    read = Source(os.path.abspath(source), names and os.path.abspath(names), columns, exif)
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_project(read, Path(os.path.abspath(target)), options, Path(scratch))
        written = write_project(plan, Path(os.path.abspath(make_folder(target))))
    return _result(plan, written, target)


def _path(name: str, value: StrPath | None) -> str | None:
    return None if value is None else checked(name, value, values.path)


def _column_names(value: object) -> str:
    if not isinstance(value, Sequence) or not all(isinstance(name, str) for name in value):
        raise ValueError("a list of names, or text with commas between them")
    return value if isinstance(value, str) else ",".join(value)


def _result(plan: Plan, written: Written, target: Path) -> Project:
    def as_named(path: StrPath) -> str:
        """Spell a path in the project as the user spelt the project."""
        top = os.path.abspath(target)
        if os.path.isabs(path) and Path(path).is_relative_to(top):
            return os.path.normpath(target / Path(path).relative_to(top))
        return os.fspath(path)

    data, cfg = as_named(written.data), as_named(written.cfg)
    weights = written.weights and as_named(written.weights)
    detects = bool(read_spec(cfg).heads)  # Warns of what is odd in a user's cfg, by its own lines.
    options: dict[str, bool | str] = {flag.lstrip("-"): True for flag in plan.flags}
    if written.source_names:
        options["source_names"] = as_named(written.source_names)
    if plan.sides["valid"]:
        options["map" if detects else "topk"] = True
    options["recipe"] = "fast"
    words = ["darknetpy", "detector" if detects else "classifier", "train"]
    words += [f"./{x}" if x.startswith("-") else x for x in (data, cfg, weights) if x]
    for name, value in options.items():
        words += [f"-{name}", value] if isinstance(value, str) else [f"-{name}"]
    train, valid, test = ([image.path for image in side] for side in plan.sides.values())
    earlier = written.earlier and Path(as_named(written.earlier))
    return Project(
        Path(data), Path(cfg), weights, options, command_line(words), plan.whole.classes.names,
        train, valid, test, plan.changes, earlier, plan.cfg.anchor_fit,
    )  # fmt: skip
