"""`init`: from labelled images, and any earlier project, to what training needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.sets.findings import LOST_CONTRAST
from darknetpy.data.sets.sizing import SMALL, InputAdvice, advise_input
from darknetpy.errors import DarknetError
from darknetpy.formats.printable import counted
from darknetpy.model.outputs import output_layers
from darknetpy.model.spec import NetworkSpec
from darknetpy.project import notes
from darknetpy.project.cfgs.fitted_anchors import AnchorPolicy, box_sizes
from darknetpy.project.cfgs.fitted_cfg import CfgFitter, FitOptions, FittedCfg, named_cfg
from darknetpy.project.changes import describe_changes
from darknetpy.project.class_numbers import ClassNumbers
from darknetpy.project.earlier import EarlierProject, open_project, projects_near
from darknetpy.project.gathering import WholeSet, merge, read_afresh, read_sources
from darknetpy.project.labelled_images import Gathered, LabelledImage
from darknetpy.project.reading.classifier_set import gather_classifier_set
from darknetpy.project.reading.detector_set import gather_detector_set
from darknetpy.project.record import Source
from darknetpy.project.split import SplitOptions, split
from darknetpy.project.start import USUAL_MODEL, Start, choose_start

_THREE_HEADS = "yolov4-tiny-3l"


@dataclass(frozen=True)
class InitOptions:
    model: str | None = None  # a shipped model or a cfg; by default that of the weights
    weights: str | None = None
    valid_share: float | None = None
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)  # keys of [net] or the heads
    fresh: bool = False
    keep_split: bool = False
    alone: bool = False  # One folder was named, as both the source and the project.


class Plan(NamedTuple):
    whole: WholeSet
    sides: dict[str, list[LabelledImage]]
    cfg: FittedCfg
    weights: str | None
    flags: list[str]  # Those that training needs for these weights and boxes.
    source_names: list[str] | None  # The classes of weights that do not record them.
    sources: list[Source]
    keep_split: bool
    own: EarlierProject | None  # The project that is in the folder now.
    earlier: EarlierProject | None  # The one that this continues, which may lie elsewhere.
    changes: list[str]


def plan_project(source: Source, folder: Path, options: InitOptions, scratch: Path) -> Plan:
    """Plan a project in `folder`. Only `scratch` is written to, and must last until saving."""
    own = open_project(folder)
    earlier = None if options.fresh else own
    start = choose_start(options.model, options.weights, earlier)
    fitter = _fitter(start, options)  # Before the images are read, so that a fault shows at once.
    numbers = count()

    def gather(source: Source) -> Gathered:
        if not fitter.spec.heads:
            return gather_classifier_set(Path(source.folder), fitter.name)
        (own_scratch := scratch / str(next(numbers))).mkdir()
        names = Path(source.names) if source.names else None
        return gather_detector_set(
            Path(source.folder), names, own_scratch, columns=source.columns, exif=source.exif
        )

    if own and options.fresh and options.alone and Path(source.folder) == folder:
        sources = read_afresh(source, own, gather)
    else:
        sources = read_sources(source, earlier, gather)
    if not own and not options.fresh:
        earlier = _neighbour(source, options.weights, sources[source].images)
    trained = bool(earlier and earlier.trained_weights())
    if earlier and trained and not own:
        start = choose_start(options.model, options.weights, earlier)
        fitter = _fitter(start, options)
    classes = ClassNumbers()
    if earlier and (own or trained):
        classes = ClassNumbers(list(earlier.names), dict(earlier.record.class_ids))
    whole = merge(sources, earlier, classes)
    if flat := [image.path for image in whole.images if image.facts.loses_contrast]:
        notes.warn(f"{counted(len(flat), 'image')} {LOST_CONTRAST}", flat)
    keep_split = options.keep_split or bool(earlier and earlier.record.keep_split)
    rules = SplitOptions(options.valid_share, options.seed, keep_split, trained)
    sides = split(whole, rules, Path(source.folder))
    _check_sides(sides, Path(source.folder))
    changes = describe_changes(earlier, classes.names, sides, whole.known) if earlier else []
    asks_nothing = not (options.model or options.weights or options.settings)
    if own and start.goes_on and asks_nothing and not changes:
        start = _as_it_began(start, own)
        fitter = _fitter(start, options)
    cfg, start, tiles = _fit(fitter, start, options, earlier, classes.names, sides["train"])
    flags = [*["-clear"] * start.would_resume(cfg.spec), *["-tile"] * tiles]
    nameless = earlier and start.goes_on and start.stored and not start.record and trained
    source_names = (
        earlier.names if earlier and nameless and classes.names != earlier.names else None
    )
    return Plan(
        whole, sides, cfg, start.weights, flags, source_names, list(sources), keep_split,
        own, earlier, changes,
    )  # fmt: skip


def _fitter(start: Start, options: InitOptions) -> CfgFitter:
    fitter = CfgFitter(start.cfg, {**start.settings, **options.settings})
    if output_layers(fitter.spec):
        start.has_heads(fitter.spec)
    return fitter


def _neighbour(
    source: Source, weights: str | None, images: Sequence[LabelledImage]
) -> EarlierProject | None:
    """Return the project in another folder that has most of these images, trained ones first."""
    best, best_rank = None, (False, 0)
    for project in projects_near(Path(source.folder), weights):
        shared = len(project.recognise(images))
        if shared and (rank := (bool(project.trained_weights()), shared)) > best_rank:
            best, best_rank = project, rank
    if best:
        notes.tell(
            f"{counted(best_rank[1], 'image')} keep the side that they have in the project "
            f"{best.folder}; -fresh would draw anew."
        )
    return best


def _as_it_began(start: Start, own: EarlierProject) -> Start:
    """With nothing new to learn, the project stays as it is, even if it has been trained."""
    weights = own.start_weights()
    if weights == start.weights:
        return start
    began = choose_start(str(start.cfg.path), weights or "none", own)
    return replace(began, settings={})


def _check_sides(sides: Mapping[str, Sequence[LabelledImage]], folder: Path) -> None:
    if faults := [x for side in ("valid", "test") for image in sides[side] for x in image.faults]:
        summary = f"{counted(len(faults), 'bad label row')} for scoring would falsify the score."
        raise DarknetError(notes.with_examples(summary, faults), folder)
    if not any(len(image.boxes) for image in sides["train"]):
        raise DarknetError("the labels of all training images are empty.", folder)


def _fit(
    fitter: CfgFitter,
    start: Start,
    options: InitOptions,
    earlier: EarlierProject | None,
    names: Sequence[str],
    train: Sequence[LabelledImage],
) -> tuple[FittedCfg, Start, bool]:
    """Return the cfg, the start as it turned out, and whether to train on tiles."""
    spec, tiles = fitter.spec, False
    if earlier and start.goes_on:
        tiles = "-tile" in earlier.record.flags
    if start.record and start.record.tile_scales:
        tiles = True
    elif spec.heads and not start.goes_on:
        sized = {"width", "height", "anchors"} & {key.lower() for key in options.settings}
        advice = advise_input(*box_sizes(train), spec, resize=start.cfg.shipped and not sized)
        free = not options.model and not start.stored and start.cfg.name == USUAL_MODEL
        if third_head := advice.third_head and free and not sized:
            start = replace(start, cfg=named_cfg(_THREE_HEADS))
            fitter = _fitter(start, options)
        fitter.resize(*advice.size)
        _tell_of_input(advice, spec, third_head)
        tiles = advice.tiles
    if start.cfg.shipped and not options.weights and spec.net.shape.channels != 3:
        start = replace(start, weights=None)  # The official weights are for colour.
    has_heads = bool(start.weights and output_layers(spec) and start.has_heads(fitter.spec))
    anchors: AnchorPolicy = "keep if good" if has_heads else "new"
    length_is_ours = start.cfg.shipped or bool(start.record)
    if earlier and start.goes_on:
        anchors = "keep" if earlier.trained_weights() else "keep if good"
        length_is_ours = earlier.chose_length(spec)
    fit = FitOptions(anchors, length_is_ours, bool(start.weights), tiles, options.seed)
    cfg = fitter.fit(names, train, fit)
    if not has_heads:  # Whether the weights fit may then depend on the classes.
        start.has_heads(cfg.spec)
    return cfg, start, tiles


def _tell_of_input(advice: InputAdvice, spec: NetworkSpec, third_head: bool) -> None:
    size = "{}x{}".format(*advice.size)
    small = f"At {size}, {advice.small_share:.0%} of the boxes are under {SMALL} pixels"
    if advice.size != (spec.net.shape.width, spec.net.shape.height):
        notes.tell(f"The input is {size}, for the images' shape and the boxes' size.")
    if advice.tiles:
        notes.tell(f"{small}, so training is on tiles of the full-size images (-tile).")
    elif third_head:
        notes.tell(f"{small}, so the model is {_THREE_HEADS}, whose third head finds such.")
    elif advice.third_head:
        notes.tell(f"{small}. A model with three heads, such as {_THREE_HEADS}, finds more.")
