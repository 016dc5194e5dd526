"""Says what was converted and skipped, or why nothing could be."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from darknetpy.data.sets.annotations.records import AnnotatedImage
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.project import notes
from darknetpy.project.reading.annotated_images import Annotations
from darknetpy.project.reading.contents import Contents
from darknetpy.project.reading.labellings import Labelling
from darknetpy.project.reading.text_files import TextFiles


def tell_of_objects(labellings: Sequence[Labelling]) -> None:
    """Count what gave no box. Raise if that is most of a set's objects, by their faults."""
    files = {x.source: x.annotation.file for x in labellings if x.annotation}
    skipped = sum((file.skipped for file in files.values() if file.skipped), Counter[str]())
    if skipped:
        notes.tell(f"Skipped: {', '.join(counted(n, noun) for noun, n in skipped.items())}.")
    if outlines := sum(file.outlines for file in files.values()):
        notes.tell(f"{counted(outlines, 'outline')} converted to the bounding box.")
    if faults := [fault for file in files.values() for fault in file.faults]:
        good = sum(len(image.names) for file in files.values() for image in file.images)
        if len(faults) > good:
            summary = f"{len(faults):,} of {len(faults) + good:,} annotated objects are faulty."
            raise DarknetError(notes.with_examples(f"{summary} Export them again.", faults))
        notes.warn(f"{counted(len(faults), 'faulty object')} skipped.", faults)
    lost = {
        x.image.path: count
        for x in labellings
        if x.annotation and (count := _objects(x.annotation.entry) - len(x.image.boxes))
    }
    if lost:
        boxes = counted(sum(lost.values()), "box")
        notes.tell(f"{boxes} skipped, as repeats or outside the image.", list(lost))


def _objects(entry: AnnotatedImage) -> int:
    return len(entry.names) - list(entry.roles.values()).count("region")


def tell_of_images(labellings: Sequence[Labelling]) -> None:
    kinds, remarks = defaultdict(list), defaultdict(list)
    for labelling in labellings:
        if labelling.annotation:
            kinds[labelling.annotation.file.kind].append(len(labelling.image.boxes))
        if labelling.remark:
            remarks[labelling.remark].append(labelling.image.path)
    for kind, counts in kinds.items():
        empty = f", {counts.count(0):,} of them backgrounds" if 0 in counts else ""
        boxes = counted(sum(counts), "box")
        notes.tell(f"Converted {kind}: {boxes} in {counted(len(counts), 'image')}{empty}.")
    for remark, images in remarks.items():
        notes.tell(f"{counted(len(images), 'image')} {remark}", images)
    if ignored := sum(len(labelling.image.ignored) for labelling in labellings):
        count = counted(ignored, "box")
        notes.tell(f"Scoring will ignore {count}: difficult objects, crowds or unlabelled regions.")


def nothing_labelled(contents: Contents, texts: TextFiles, found: Annotations) -> DarknetError:
    examples: Sequence[object] = ()
    if not contents.images:
        archives = contents.with_suffix(".tar", ".gz", ".tgz", ".rar", ".7z")
        message = "there are no images in this folder."
        if found.without_image:
            message = "the images that the annotations name are not here. Put them in this folder."
        message += f" Unpack {archives[0].name} first." if archives else ""
    elif found.without_image:
        message = "the images that the annotations name are not here. Put them in this folder."
        examples = found.without_image
    elif texts.unusable:
        message = "no image has a label file that can be used."
        examples = list(dict.fromkeys(texts.unusable.values()))
    else:
        message = (
            "no image has a label file. `init` reads YOLO's .txt files, the XML of Pascal VOC and "
            "CVAT, the JSON of COCO, LabelMe, Label Studio, Create ML, VIA and Supervisely, and "
            "tables of boxes. For a folder with one folder a class, use -model darknet19."
        )
        others = found.unknown + contents.with_suffix(".tfrecord", ".jsonl", ".txt")
        if examples := list(dict.fromkeys(others)):
            message += " For a table, name its columns with -columns. These files gave no labels:"
    return DarknetError(notes.with_examples(message, examples), contents.folder)
