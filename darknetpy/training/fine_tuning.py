"""Lets whole weights of other classes start a run, and says what was taken from them."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from darknetpy.formats.datafile import DataFile
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted
from darknetpy.formats.weights import Weights
from darknetpy.model.classes import match_classes
from darknetpy.model.coco_classes import COCO_NAMES
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.transfer import stored_classes, with_other_classes
from darknetpy.training.options import TrainOptions

logger = logging.getLogger(__name__)

_VOC_NAMES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_USUAL_NAMES = {80: ("COCO's", COCO_NAMES), 20: ("VOC's", tuple(_VOC_NAMES.split()))}
_NAMES_SHOWN = 8


def for_these_classes(
    weights: Weights,
    spec: NetworkSpec,
    data: DataFile,
    options: TrainOptions,
    source_names: Sequence[str] | None = None,
) -> tuple[Weights, list[str]]:
    """Return the weights with the cfg's classes, and the plan's line if they had others.

    `source_names` are the classes of the weights, if their record gives them.
    """
    classes = None if options.resume else stored_classes(spec, weights)
    if classes is None:
        if options.source_names:
            logger.warning("-source_names has no effect: %s is no whole model.", weights.path)
        return weights, []
    wanted = output_layers(spec)[0].classes
    if classes == wanted and weights.seen and not options.clear:
        # A checkpoint that is passed back to the same command has its classes already.
        if options.source_names:
            logger.warning("-source_names has no effect on a resumed run; -clear starts a new one.")
        return weights, []

    if options.source_names:
        origin = f", taken to be those of {options.source_names}"
        source_names = read_names(options.source_names, classes)
    elif source_names:
        origin = ", named in their record"
    elif classes == wanted:
        return weights, []
    elif spec.heads and classes in _USUAL_NAMES:
        whose, source_names = _USUAL_NAMES[classes]
        origin = f", taken to be {whose}"
    else:
        origin, source_names = ", whose names -source_names can give", ()
    key = "names" if spec.heads or "labels" not in data else "labels"
    names = read_names(data.file(key), wanted) if source_names and key in data else []
    sources = match_classes(names, source_names)
    if classes == wanted and sources in ([], list(range(wanted))):
        return weights, []
    matches = {own: source for own, source in enumerate(sources) if source is not None}

    line = f"Fine-tuning: these weights have {counted(classes, 'class')}{origin}"
    line += ". Every layer is loaded" + (", with the box and objectness rows" if spec.heads else "")
    if matches:
        shown = [names[index] for index in matches][:_NAMES_SHOWN]
        more = f" and {len(matches) - len(shown)} more" if len(matches) > len(shown) else ""
        line += f"; kept: {', '.join(shown)}{more}"
    line += f"; new: {counted(wanted - len(matches), 'class')}"
    return with_other_classes(spec, weights, classes, matches), [line]
