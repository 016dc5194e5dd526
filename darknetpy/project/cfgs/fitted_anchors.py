"""Gives a cfg's heads the anchors of a set's boxes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from darknetpy.data.sets.anchors import Sizes, find_anchors
from darknetpy.data.sets.findings import (
    anchor_fit,
    anchor_unit,
    image_sizes_in_network,
    much_better_fit,
)
from darknetpy.layers.head import AnchorHead
from darknetpy.layers.region import Region
from darknetpy.model.architectures.builder import listed
from darknetpy.model.spec import NetworkSpec
from darknetpy.project import notes
from darknetpy.project.cfgs.cfg_draft import CfgDraft
from darknetpy.project.labelled_images import LabelledImage


def fit_anchors(
    draft: CfgDraft, train: Sequence[LabelledImage], seed: int, keep: bool, trained: bool
) -> float | None:
    """Return the anchors' mean IoU with the boxes, or None if the heads have no anchors.

    `trained` heads have learnt which cells and sizes are each anchor's, so theirs stay if they can.
    """
    spec = draft.spec()
    frames = image_sizes_in_network([image.facts for image in train], spec)
    sizes = np.concatenate([image.boxes[:, 2:4] for image in train])
    sizes *= np.repeat(frames, [len(image.boxes) for image in train], axis=0)
    if not (fit := anchor_fit(sizes, spec)):
        return None
    if keep:
        return fit.mean_iou
    if trained and not fit.wastes_boxes and not much_better_fit(sizes, fit):
        notes.tell("The cfg's anchors stay, since the weights have trained heads.")
        return fit.mean_iou
    if trained:
        notes.tell("The weights have trained heads, but the cfg's anchors fit too badly to stay.")
    _set_anchors(draft, spec, sizes, seed)
    fit = anchor_fit(sizes, draft.spec())
    return fit and fit.mean_iou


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
            draft.set(section, "mask", listed(mask))
        draft.set(section, "anchors", ", ".join(map(listed, own.tolist())))
        draft.set(section, "num", len(own))


def _mean_area(head: AnchorHead, spec: NetworkSpec) -> float:
    sides = np.array(head.anchors)[list(head.mask)] * anchor_unit(head, spec)
    return float(sides.prod(axis=1).mean())
