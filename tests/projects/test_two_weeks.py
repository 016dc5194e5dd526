"""A project's first two weeks, by the command line alone."""

import json
import re
import shlex
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from benchmarks import shapes
from project import tiny_cfg

LAYERS = "".join(shapes.convolution(*shape) for shape in [(8, 3, 2), (16, 3, 2), (16, 3, 2), (16,)])


def test_both_weeks(darknetpy, init, photo, put):
    rng = np.random.default_rng(0)

    def export(folder, count, classes, labelled=True):
        """Write what a labelling tool would: pictures of these shapes only, with their labels."""
        while count:
            pixels, rows = shapes.draw_scene(rng, 2)
            names = [shapes.NAMES[int(row[0])] for row in rows.splitlines()]
            if set(names) <= set(classes):
                pairs = zip(names, rows.splitlines(keepends=True), strict=True)
                text = "".join(f"{classes.index(name)}{row[1:]}" for name, row in pairs)
                stem = f"{folder.replace('/', '_')}_{count}"
                photo(f"{folder}/{stem}.jpg", text if labelled else None, pixels)
                count -= 1
        if labelled:
            put(f"{folder}/classes.txt", "\n".join(classes))

    def train(made, flags):
        return darknetpy(f"{shlex.join(made.command)} {flags} -seed 1 -nogpu -dont_show")

    def scores(model):
        said = darknetpy(f"detector map project/obj.data project/net.cfg {model} -split test")
        return {name: float(ap) for name, ap in re.findall(r"name = (\w+), ap = ([\d.]+)%", said)}

    for side, count in (("train", 60), ("valid", 10), ("test", 10)):
        export(f"week1/{side}", count, ["square", "disc"])
    put("net.cfg", tiny_cfg(LAYERS + shapes.HEAD, batch=8, subdivisions=1, max_batches=150))
    first = init("week1 project -model net.cfg")
    train(first, "-set width=64 -set height=64 -set letter_box=1")
    darknetpy("export project/backup/net_best.weights week1.zip")
    week1 = scores("week1.zip")
    assert week1 == scores("project/backup/net_best.weights") and min(week1.values()) > 20

    for side, count in (("train", 40), ("valid", 8), ("test", 10)):
        export(f"week2/{side}", count, ["triangle", "disc", "square"])
    export("new", 6, ["disc", "square"], labelled=False)
    darknetpy("label week1.zip new guesses.zip")
    with ZipFile("guesses.zip") as archive:
        assert any(json.loads(archive.read("darknetpy-guesses.json"))["images"].values())
    assert "1 new class: triangle" in init("week2 project").said
    second = init("guesses.zip project")
    assert second.names == ["square", "disc", "triangle"]
    assert first.sides.items() < second.sides.items() and len(second.on("test")) == 20
    assert {second.sides[path.stem] for path in Path("new").iterdir()} == {"train"}
    assert second.spec.last_head.anchors == first.spec.last_head.anchors
    assert second.spec.net.shape.width == 64 and second.spec.net.letter_box
    assert "0 errors" in darknetpy("check project/obj.data project/net.cfg")

    train(second, "")
    old, new = scores("week1.zip"), scores("project/backup/net_best.weights")
    assert old == scores(second.command[4])
    assert old["triangle"] == 0 and min(old["square"], old["disc"]) > 10
    assert new["triangle"] > 20 and sum(new.values()) > sum(old.values())
