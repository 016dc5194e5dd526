"""`init`"""

from __future__ import annotations

from darknetpy.api import projects
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.formats.printable import counted, excerpt, printable
from darknetpy.formats.section import without_warnings
from darknetpy.model.devices import find_device
from darknetpy.model.spec import read_spec
from darknetpy.project.duration import in_words, training_seconds

_OPTIONS = (
    *("project", "model", "weights", "names", "valid_share", "seed", "fresh", "keep_split"),
    *("columns", "exif"),
)


def init(arguments: Arguments) -> None:
    given = arguments.values
    device, _ = find_device(next(iter(arguments.devices), None))
    sides: dict[str, object] = {side: given[side] for side in ("width", "height") if side in given}
    project = projects.init(
        arguments["folder"],
        **{key: given[key] for key in _OPTIONS if key in given},
        overrides={**sides, **arguments.overrides},
    )
    with without_warnings():
        spec = read_spec(project.cfg)
    if project.earlier:
        print(f"The project is updated. Its earlier files are in {printable(project.earlier)}")
    for change in project.changes:
        print(f"  {change}")
    print(f"{counted(len(project.names), 'class')}: {excerpt(', '.join(project.names), 200)}")
    test = f", {len(project.test):,} for a last test (map -split test)" if project.test else ""
    print(
        f"{counted(len(project.train), 'image')} for training, "
        f"{len(project.valid):,} for scoring{test}"
    )
    net, iterations = spec.net, spec.net.schedule.max_batches
    print(
        f"{printable(project.cfg.stem)} at {net.shape.width}x{net.shape.height}, for "
        f"{counted(iterations, 'iteration')} of {net.batch} images, which is "
        f"{counted(round(iterations * net.batch / len(project.train)), 'epoch')}"
    )
    if project.anchor_fit is not None:
        print(f"The anchors fit the boxes with an average IoU of {project.anchor_fit:.1%}")
    where = "CPU" if device.type == "cpu" else "GPU"
    print(
        f"That takes about {in_words(training_seconds(spec, device))} on this machine's {where}. "
        "A flag such as -time 10m sets another length."
    )
    print(f"\nTo train:\n  {printable(project.command)}")
