"""Writes what `init` has planned, and overwrites nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from darknetpy.formats.atomic import atomic_write, make_folder, numbering
from darknetpy.project.converted_folder import write_converted
from darknetpy.project.new_project import Project
from darknetpy.project.reading.manifests import OWN_MARK, own_files_in


def write_project(project: Project, folder: Path) -> tuple[Path, Path]:
    """Return the .data file and the cfg. Their paths are absolute, to work from anywhere."""
    folder = Path(os.path.abspath(folder))
    images = project.train + project.valid
    detects = bool(project.cfg.spec.heads)
    links = write_converted(images, folder) if detects else {}
    # train.txt beside train.jpg would be taken for its labels.
    labels = {one.path.with_suffix(".txt") for one in images if one.path.parent == folder}
    own = own_files_in(folder)

    def write(name: str, lines: Sequence[object]) -> Path:
        """Use a file that is there already if it is the same, and else write a sibling."""
        content = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
        wanted = folder / name
        for number in numbering("-"):
            path = wanted.with_stem(wanted.stem + number)
            if path.is_file() and path.read_bytes() == content:
                break
            if not os.path.lexists(path) and path not in labels:
                with atomic_write(path) as file:
                    file.write(content)
                own.add(path)
                break
        return path

    files = {
        "train": write("train.txt", [links.get(one.path, one.path) for one in project.train]),
        "valid": write("valid.txt", [links.get(one.path, one.path) for one in project.valid]),
        "names" if detects else "labels": write("obj.names", project.names),
    }
    keys = {"classes": len(project.names), **files, "backup": make_folder(folder / "backup")}
    # So that a later run does not take our own lists for the export's split.
    mark = " ".join([OWN_MARK, *(path.name for path in files.values() if path in own)])
    data = write("obj.data", [mark, *(f"{key} = {value}" for key, value in keys.items())])
    return data, write(f"{project.cfg.name}.cfg", project.cfg.text.splitlines())
