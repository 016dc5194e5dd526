"""`detector calc_anchors`"""

from __future__ import annotations

import secrets

import numpy as np

from darknetpy.cli.output.window import Window
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.drawing import draw_anchors
from darknetpy.data.sets.anchors import anchors_text, best_overlaps, find_anchors
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.datafile import read_data
from darknetpy.formats.limits import MAX_CHANNELS, MAX_LABEL_BOXES

_WIDEST_GRID = 32  # Darknet takes a -width up to this for a count of cells, as [region] needs


def calc_anchors(arguments: Arguments) -> None:
    count = arguments.get("num_of_clusters", 5)
    width, height = arguments.get("width", 416), arguments.get("height", 416)
    seed = arguments.get("seed", secrets.randbelow(10**6))
    data = read_data(arguments["data"])
    print(f"\n num_of_clusters = {count}, width = {width}, height = {height} ")
    # As in Darknet, a class beyond `classes` lengthens the counters instead of being refused.
    dataset = load_training_set(
        data.file("train", "data/train.list"), MAX_CHANNELS, MAX_LABEL_BOXES
    )
    print(f" read labels from {len(dataset)} images ")
    print(f"\n calculating k-means with -seed {seed} ...")
    pixels = np.array([width, height], np.float32)
    sizes = dataset.boxes[:, 2:4] * pixels
    anchors = find_anchors(sizes, count, seed)

    classes = min(data.integer("classes", 1, low=1), MAX_CHANNELS)
    counters = np.bincount(dataset.boxes[:, 4].astype(int), minlength=classes)
    counters_line = f"counters_per_class = {', '.join(map(str, counters))}"
    text = anchors_text(anchors, in_cells=width <= _WIDEST_GRID)
    print(f"\n{counters_line}")
    print(f"\n avg IoU = {100 * best_overlaps(sizes, anchors).mean():.2f} % ")
    print(f"\nSaving anchors to the file: anchors.txt \nanchors = {text}")
    for name, content in (("counters_per_class.txt", counters_line), ("anchors.txt", text)):
        with atomic_write(name) as file:
            file.write(content.encode())
    if arguments.get("show"):
        picture = draw_anchors(dataset.boxes[:, 2:4], anchors / pixels)
        with Window("clusters", not arguments.get("dont_show")) as window:
            window.show(picture)
