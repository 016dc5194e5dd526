"""Writes what `init` has planned, and overwrites nothing."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from darknetpy.formats.atomic import atomic_write
from darknetpy.model.architectures import MODELS
from darknetpy.project.new_project import Project


def write_project(project: Project, folder: Path, model: str) -> tuple[Path, Path]:
    """Returns the .data file and the cfg. Their paths are absolute, to work from anywhere."""
    folder = Path(os.path.abspath(folder))
    # train.txt beside train.jpg would be taken for its labels.
    labels = {image.with_suffix(".txt") for image in (*project.train, *project.valid)}

    def write(name: str, lines: Sequence[object]) -> Path:
        """A file that is there already is used if it is the same, and else gets a sibling."""
        content, wanted = os.fsencode("".join(f"{line}\n" for line in lines)), folder / name
        others = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
        for path in itertools.chain([wanted], others):
            if path.is_file() and path.read_bytes() == content:
                break
            if not os.path.lexists(path) and path not in labels:
                with atomic_write(path) as file:
                    file.write(content)
                break
        return path

    keys = {
        "classes": len(project.names),
        "train": write("train.txt", project.train),
        "valid": write("valid.txt", project.valid),
        "names" if MODELS[model].anchors else "labels": write("obj.names", project.names),
        "backup": folder / "backup",
    }
    (folder / "backup").mkdir(exist_ok=True)
    data = write("obj.data", [f"{key} = {value}" for key, value in keys.items()])
    return data, write(f"{model}.cfg", project.cfg.splitlines())
