"""`init`"""

from __future__ import annotations

import os
import shlex
import tempfile
from pathlib import Path

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.printable import counted, excerpt, printable
from darknetpy.model.spec import read_spec
from darknetpy.project.new_project import InitOptions, Project, plan_project
from darknetpy.project.project_files import write_project

_OPTIONS = ("model", "weights", "names", "valid_share", "seed")


def init(arguments: Arguments) -> None:
    given = arguments.values
    sides: dict[str, str] = {
        side: str(given[side]) for side in ("width", "height") if side in given
    }
    options = InitOptions(
        **{key: given[key] for key in _OPTIONS if key in given},
        settings={**sides, **arguments.overrides},
    )
    with tempfile.TemporaryDirectory() as scratch:
        project = plan_project(Path(arguments["folder"]), options, Path(scratch))
        make_folder(target := Path(arguments.get("project", arguments["folder"])))
        data, cfg = (os.path.normpath(target / x.name) for x in write_project(project, target))
    spec = read_spec(cfg)  # Warns of what is odd in a user's cfg, now that it has its lines.

    print(f"{counted(len(project.names), 'class')}: {excerpt(', '.join(project.names), 200)}")
    print(
        f"{counted(len(project.train), 'image')} for training, {len(project.valid):,} for scoring"
    )
    iterations = counted(spec.net.schedule.max_batches, "iteration")
    print(f"{printable(project.cfg.name)}, for {iterations}")
    if project.cfg.anchor_fit is not None:
        print(f"The anchors fit the boxes with an average IoU of {project.cfg.anchor_fit:.1%}")
    files = [data, cfg, *filter(None, [options.weights])]
    print(f"\nTo train:\n  {printable(_training_command(project, files))}")


def _training_command(project: Project, files: list[str]) -> str:
    task, scores = ("detector", "-map") if project.cfg.spec.heads else ("classifier", "-topk")
    paths = [f"./{path}" if path.startswith("-") else path for path in files]
    flags = [*["-clear"] * project.needs_clear, scores, "-recipe", "fast"]
    return shlex.join(["darknetpy", task, "train", *paths, *flags])
