"""Guesses in the forms that CVAT and Label Studio import."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from darknetpy.results.prelabels import Guess, certainty


class GuessedImage(NamedTuple):
    name: str  # Of its file in images/.
    size: tuple[int, int]
    guesses: list[Guess]
    frame: int | None = None  # Its number in a video.


def cvat_xml(images: Sequence[GuessedImage], names: Sequence[str]) -> bytes:
    """Return "CVAT 1.1" for images. Its importer makes the labels from <meta>, which is first."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    for tag, text in (("id", 0), ("size", len(images)), ("mode", "annotation")):
        SubElement(task, tag).text = str(text)
    labels = SubElement(task, "labels")
    for name in dict.fromkeys(names):
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "attributes")
    # CVAT falls back on the id for a name that it lacks: a task's images are in the order of names.
    places = {name: place for place, name in enumerate(sorted(image.name for image in images))}
    for name, (width, height), guesses, frame in images:
        number = places[name] if frame is None else frame
        image = SubElement(
            root, "image", id=str(number), name=name, width=str(width), height=str(height)
        )
        for guess in guesses:
            pixels = (x * side for x, side in zip(guess.corners, (width, height) * 2, strict=True))
            keys = {"label": names[guess.class_id], "source": "auto", "occluded": "0"}
            keys |= zip(("xtl", "ytl", "xbr", "ybr"), map("{:.2f}".format, pixels), strict=True)
            SubElement(image, "box", keys, z_order="0")
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True)


def label_studio_tasks(images: Sequence[GuessedImage], names: Sequence[str], model: str) -> bytes:
    """Return tasks whose boxes are predictions, which become annotations only when submitted."""

    def region(image: GuessedImage, place: int) -> dict[str, object]:
        guess = image.guesses[place]
        left, top, right, bottom = (round(100 * value, 4) for value in guess.corners)
        sizes = {"width": round(right - left, 4), "height": round(bottom - top, 4)}
        label = [names[guess.class_id]]
        return {
            "id": f"guess{place}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": image.size[0],
            "original_height": image.size[1],
            "image_rotation": 0,
            "value": {"x": left, "y": top, **sizes, "rotation": 0, "rectanglelabels": label},
            "score": round(guess.score, 4),
        }

    tasks = [
        {
            "data": {"image": f"/data/local-files/?d=images/{quote(image.name)}"},
            "predictions": [
                {
                    "model_version": model,
                    "score": round(certainty(image.guesses), 4),
                    "result": [region(image, place) for place in range(len(image.guesses))],
                }
            ],
        }
        for image in images
    ]
    return json.dumps(tasks, indent=1).encode()


def label_studio_interface(names: Sequence[str]) -> bytes:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in dict.fromkeys(names):
        SubElement(labels, "Label", value=name)
    indent(view)
    return tostring(view, "utf-8", xml_declaration=False)
