"""Gives a cfg's heads the anchors of a set's boxes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from darknetpy.data.sets.anchors import Sizes, find_anchors
from darknetpy.data.sets.findings import (
    anchor_fit,
    anchor_unit,
    much_better_fit,
    sizes_at_input,
)
from darknetpy.layers.head import AnchorHead
from darknetpy.layers.region import Region
from darknetpy.model.spec import NetworkSpec
from darknetpy.project import notes
from darknetpy.project.cfgs.cfg_draft import CfgDraft
from darknetpy.project.labelled_images import LabelledImage

# Trained heads have learnt which cells and sizes are each anchor's, so theirs stay if they can.
AnchorPolicy = Literal["keep", "keep if good", "new"]


def box_sizes(images: Sequence[LabelledImage]) -> tuple[Sizes, Sizes]:
    """Return each box's size in fractions, and the size of its image in pixels."""
    pixels = np.array([(image.facts.width, image.facts.height) for image in images], np.float32)
    counts = [len(image.boxes) for image in images]
    return np.concatenate([image.boxes[:, 2:4] for image in images]), np.repeat(pixels, counts, 0)


def fit_anchors(
    draft: CfgDraft, train: Sequence[LabelledImage], policy: AnchorPolicy, tiles: bool, seed: int
) -> float | None:
    """Return the anchors' mean IoU with the boxes, or None if the heads have no anchors."""
    spec = draft.spec()
    sizes = sizes_at_input(*box_sizes(train), spec, tiles)
    if not (fit := anchor_fit(sizes, spec)):
        return None
    if policy == "keep":
        return fit.mean_iou
    if policy == "keep if good":
        if not much_better_fit(sizes, fit):
            if fit.wastes_boxes:
                _drop_unmasked(draft, spec)
            but = ", but for those in no mask" if fit.wastes_boxes else ""
            notes.tell(f"The cfg's anchors stay{but}, since they fit the boxes well enough.")
            return fit.mean_iou
        notes.tell("The anchors are new, since the cfg's fit the boxes badly.")
    _set_anchors(draft, spec, sizes, seed)
    fit = anchor_fit(sizes, draft.spec())
    return fit and fit.mean_iou


def _drop_unmasked(draft: CfgDraft, spec: NetworkSpec) -> None:
    """List only the anchors that heads use, since Darknet's loss skips a box that suits another."""
    heads = [head for head in spec.heads if isinstance(head, AnchorHead)]
    used = {head.anchors[index] for head in heads for index in head.mask}
    anchors = sorted(used, key=lambda anchor: (anchor[0] * anchor[1], anchor))
    for head in heads:
        section = draft.sections[head.index + 1]
        draft.set(section, "mask", _listed(anchors.index(head.anchors[i]) for i in head.mask))
        draft.set(section, "anchors", ", ".join(map(_listed, anchors)))
        draft.set(section, "num", len(anchors))


def _set_anchors(draft: CfgDraft, spec: NetworkSpec, sizes: Sizes, seed: int) -> None:
    """Share new anchors among the heads: the one that had the smallest gets the smallest."""
    heads = [head for head in spec.heads if isinstance(head, AnchorHead)]
    heads.sort(key=lambda head: _mean_area(head, spec))
    anchors = find_anchors(sizes, sum(len(head.mask) for head in heads), seed).round().clip(1)
    first = 0
    for head in heads:
        section, mask = draft.sections[head.index + 1], range(first, first + len(head.mask))
        first = mask.stop
        if isinstance(head, Region):
            own = anchors[list(mask)] / anchor_unit(head, spec)
        else:
            own = anchors
            draft.set(section, "mask", _listed(mask))
        draft.set(section, "anchors", ", ".join(map(_listed, own.tolist())))
        draft.set(section, "num", len(own))


def _listed(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _mean_area(head: AnchorHead, spec: NetworkSpec) -> float:
    sides = np.array(head.anchors)[list(head.mask)] * anchor_unit(head, spec)
    return float(sides.prod(axis=1).mean())
