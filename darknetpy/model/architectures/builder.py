"""Writes a cfg layer by layer, so that a description never counts layers by hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

Anchors = Sequence[tuple[float, float]]


def section_text(name: str, keys: Mapping[str, object]) -> str:
    return "".join([f"[{name}]\n", *(f"{key}={value}\n" for key, value in keys.items())])


def listed(numbers: Iterable[float]) -> str:
    return ",".join(str(n) if isinstance(n, int) else f"{n:g}" for n in numbers)


class Builder:
    """Each method adds layers, and returns the index of the last.

    A layer reads the one before it, or else `source`, for which a [route] is put in.
    """

    def __init__(self, classes: int, anchors: Anchors, official_anchors: bool) -> None:
        self.classes, self.anchors, self.official_anchors = classes, anchors, official_anchors
        self.activation = "leaky"  # of the convolutions that follow
        self.sections: list[str] = []
        self._heading = ""

    @property
    def last(self) -> int:
        return len(self.sections) - 1

    def heading(self, text: str) -> None:
        self._heading = f"# ---- {text} ----\n\n"

    def add(self, name: str, source: int | None = None, **keys: object) -> int:
        if source not in (None, self.last):
            self.route(source)
        self.sections.append(f"{self._heading}# {len(self.sections)}\n{section_text(name, keys)}")
        self._heading = ""
        return self.last

    def route(self, *sources: int, **keys: int) -> int:
        # Counted backwards, so that a layer which the user adds breaks only the routes across it.
        layers = listed(source - len(self.sections) for source in sources)
        return self.add("route", None, layers=layers, **keys)

    def conv(self, filters: int, size: int, stride: int = 1, source: int | None = None) -> int:
        shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
        return self.add(
            "convolutional", source, batch_normalize=1, **shape, activation=self.activation
        )

    def predict(self, filters: int, activation: str = "linear") -> int:
        """The convolution without batch norm that gives a network's raw output."""
        return self.add(
            "convolutional", filters=filters, size=1, stride=1, pad=1, activation=activation
        )

    def maxpool(self, size: int = 2, stride: int = 2, source: int | None = None) -> int:
        return self.add("maxpool", source, size=size, stride=stride)

    def yolo(self, first_anchor: int, **keys: object) -> int:
        """A head for three anchors in a row, with the convolution that feeds it."""
        self.predict(3 * (self.classes + 5), "logistic" if keys.get("new_coords") else "linear")
        mask = listed(range(first_anchor, first_anchor + 3))
        common = {"ignore_thresh": 0.7, "truth_thresh": 1}
        return self.add("yolo", None, mask=mask, **self._anchor_keys(1), **common, **keys)

    def region(self, **keys: object) -> int:
        self.predict(len(self.anchors) * (self.classes + 5))
        return self.add("region", None, **self._anchor_keys(32), **keys)  # in cells of 32 pixels

    def _anchor_keys(self, unit: int) -> dict[str, object]:
        pairs = ", ".join(listed((width / unit, height / unit)) for width, height in self.anchors)
        return {"anchors": pairs, "classes": self.classes, "num": len(self.anchors)}
