"""`init`"""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.printable import counted, excerpt, printable
from darknetpy.project.new_project import InitOptions, plan_project
from darknetpy.project.project_files import write_project


def init(arguments: Arguments) -> None:
    given = arguments.values
    sides: dict[str, str] = {
        side: str(given[side]) for side in ("width", "height") if side in given
    }
    options = InitOptions(
        **{key: given[key] for key in ("model", "names", "valid_share", "seed") if key in given},
        net={**sides, **arguments.overrides},
    )
    project = plan_project(Path(arguments["folder"]), options)
    make_folder(target := Path(arguments.get("project", arguments["folder"])))
    files = write_project(project, target, options.model)

    print(f"{counted(len(project.names), 'class')}: {excerpt(', '.join(project.names), 200)}")
    print(
        f"{counted(len(project.train), 'image')} for training, {len(project.valid):,} for scoring"
    )
    print(f"{options.model}, for {counted(project.max_batches, 'iteration')}")
    if detects := project.anchor_fit is not None:
        print(f"The anchors fit the boxes with an average IoU of {project.anchor_fit:.1%}")
    paths = shlex.join(os.path.normpath(target / file.name) for file in files)
    command = f"detector train {paths} -map" if detects else f"classifier train {paths} -topk"
    print(f"\nTo train:\n  darknetpy {printable(command)}")
