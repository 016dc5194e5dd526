"""Lets whole weights of other classes start a run, and says what was taken from them."""

from __future__ import annotations

import logging

from darknetpy.data.sets.coco_classes import COCO_NAMES
from darknetpy.formats.datafile import DataFile
from darknetpy.formats.names import read_names
from darknetpy.formats.printable import counted
from darknetpy.formats.weights import Weights
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.model.transfer import matching_classes, stored_classes, with_other_classes
from darknetpy.training.options import TrainOptions

logger = logging.getLogger(__name__)

_VOC_NAMES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_USUAL_NAMES = {80: ("COCO's", COCO_NAMES), 20: ("VOC's", tuple(_VOC_NAMES.split()))}
_NAMES_SHOWN = 8


def for_these_classes(
    weights: Weights, spec: NetworkSpec, data: DataFile, options: TrainOptions
) -> tuple[Weights, list[str]]:
    """Return the weights with the cfg's classes, and the plan's line if they had others."""
    classes = None if options.resume else stored_classes(spec, weights)
    if classes is None:
        if options.source_names:
            logger.warning("-source_names has no effect: %s is no whole model.", weights.path)
        return weights, []
    wanted = output_layers(spec)[0].classes
    # A checkpoint that is passed back to the same command has its classes already.
    if classes == wanted and not (options.source_names and (options.clear or not weights.seen)):
        if options.source_names:
            logger.warning("-source_names has no effect on a resumed run; -clear starts a new one.")
        return weights, []

    whose, source_names = _USUAL_NAMES.get(classes, ("", ())) if spec.heads else ("", ())
    if options.source_names:
        whose, source_names = (
            f"those of {options.source_names}",
            tuple(read_names(options.source_names, classes)),
        )
    key = "names" if spec.heads or "labels" not in data else "labels"
    names = read_names(data.file(key), wanted) if source_names and key in data else []
    matches = matching_classes(names, source_names)

    line = f"Fine-tuning: these weights have {counted(classes, 'class')}"
    line += f", taken to be {whose}" if whose else ", whose names -source_names can give"
    line += ". Every layer is loaded" + (", with the box and objectness rows" if spec.heads else "")
    if matches:
        shown = [names[index] for index in matches][:_NAMES_SHOWN]
        more = f" and {len(matches) - len(shown)} more" if len(matches) > len(shown) else ""
        line += f"; kept: {', '.join(shown)}{more}"
    line += f"; new: {counted(wanted - len(matches), 'class')}"
    return with_other_classes(spec, weights, classes, matches), [line]
