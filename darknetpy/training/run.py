"""Puts one replica's run together from the options, and runs it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import cv2
import torch

from darknetpy.data.stream import BatchRequest, stream_batches
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data
from darknetpy.formats.section import without_warnings
from darknetpy.layers.net import Net
from darknetpy.machine import compute_threads, usable_cores
from darknetpy.model.devices import Device, choose_device
from darknetpy.model.records import make_record
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import settle_precision
from darknetpy.ops.runtime.shortage import is_out_of_memory
from darknetpy.training import outline
from darknetpy.training.changes import note_data
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import DevicesChosen, Ended, Planned
from darknetpy.training.inputs import backup_of
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.length import RunLength, planned_end
from darknetpy.training.loop import Loop
from darknetpy.training.memory.budget import Budget
from darknetpy.training.memory.cache import cache_bytes
from darknetpy.training.memory.probe import MemoryProbe
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo
from darknetpy.training.parallel.replicas import Replicas
from darknetpy.training.parallel.sync import sync_mode
from darknetpy.training.progress import Progress
from darknetpy.training.scoring import BackgroundScoring, Scoring
from darknetpy.training.start import find_start
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.precision import Precision
from darknetpy.training.step.recipes import RECIPES, Recipe
from darknetpy.training.step.step import Step
from darknetpy.training.step.uploads import Uploader
from darknetpy.training.tasks.shown_samples import ShownSamples
from darknetpy.training.tasks.task import TASKS

_MAX_LOADER_THREADS = 32


class Run:
    def __init__(self, options: TrainOptions, rank_info: RankInfo, link: LauncherLink) -> None:
        self.options, self.link = options, link
        self.replicas = Replicas(rank_info)
        self._check_replicas_agree(_steering_flags(options))
        self.sync = sync_mode(options.sync, self.replicas, options.sync_every)
        self._take_device(rank_info)
        self._open_inputs()
        link.beat()  # builds and data checks are over, so the watchdog may start
        self.clock = self._set_clock()
        if self.start.needs_clear_if_over and self.clock.finished:
            raise DarknetError(
                "these weights have already trained that long: add -clear to fine-tune from them, "
                "or give a larger -time or -epochs",
                self.start.resumed,
            )
        self._build_network()
        self.uploader = Uploader(self.device)
        probe = MemoryProbe(self.spec, self.samples, self.budget, self.uploader)
        self.step = self._fit_step(probe)
        self.progress = Progress(
            self.step.split.net,
            self.spec.objectives,
            self.weights,
            self.replicas,
            self.record,
            link.emit,
            self.recipe.advice,
        )
        self.checkpoints = self._plan_checkpoints()
        self.scoring = self._plan_scoring(probe)
        self.length = RunLength(self.record, self.recipe, self.scoring, options.patience)
        self.samples.sources.cache_bytes = cache_bytes(options.cache, self.budget)
        if self.replicas.leads:  # last, so that a run which cannot start moves nothing
            self.backup.make_room(self.start.resumed, self.clock.batch)
            self.checkpoints.take_over_best()
        if self.replicas.any(self.start.replaces_checkpoint):  # so that -resume finds its start
            self.checkpoints.save_if_due(self.clock, self.clock, also_last=True)
        self.start.plan_lines += self.scoring.rescore_best()
        out_of_patience = self.replicas.leads and self.length.is_out_of_patience()
        if self.replicas.any(out_of_patience) and not self.clock.into_round:
            self.clock = replace(self.clock, max_batches=self.clock.iteration)

    def train(self) -> None:
        clock = self.clock
        if self.replicas.leads:
            self.link.emit(self._plan())
        if not self._has_nothing_to_do():
            clock = self._run_loop(clock)
        self.replicas.barrier()  # no replica leaves before the leader has saved
        weights = self.checkpoints.path("final" if clock.finished else "last")
        self.link.emit(Ended(clock.iteration, clock.finished, os.fspath(weights)))

    def _has_nothing_to_do(self) -> bool:
        """Whether `-resume` found `_final` with its score, which must then stay as it is."""
        from_final = self.replicas.any(self.start.resumed == self.backup.path("final"))
        return self.clock.finished and from_final and not self.scoring.lacks_score(self.clock)

    def _run_loop(self, clock: Clock) -> Clock:
        batches = stream_batches(
            ShownSamples(self.samples) if self.options.show_imgs else self.samples,
            self._requests(),
            channels=self.spec.net.shape.channels,
            threads=self.loader_threads,
            pinned=self.device.type == "cuda",
        )
        batches = self.uploader.ahead(batches)
        loop = Loop(
            batches,
            self.recipe,
            self.step,
            self.sync,
            self.network,
            self.weights,
            self.length,
            self.progress,
            self.checkpoints,
            self.scoring,
            self.link,
            self.steps_ahead,
        )
        self.budget.enforce(threads=2 * self.loader_threads + 2)
        self.length.start(clock, self.link.launched)
        try:
            with closing(batches):
                return loop.run(clock)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise DarknetError(
                f"training no longer fits in {self.budget.describe()}: free some, or raise "
                f"subdivisions, and resume from {self.backup.path('last')}"
            ) from error

    def _take_device(self, rank_info: RankInfo) -> None:
        self.device, why = choose_device(rank_info.device)
        if self.device.type == "cuda":
            if rank_info.device is None and rank_info.local_rank:
                self.device, why = choose_device(rank_info.local_rank)
            torch.cuda.set_device(self.device)
        devices = self.replicas.all_gather(why)
        if self.replicas.leads:
            self.link.emit(DevicesChosen(devices))
        self.replicas.connect_devices(self.device)
        sharers = 1 if "OMP_NUM_THREADS" in os.environ else rank_info.local_count
        torch.set_num_threads(max(compute_threads() // sharers, 1))
        cores = max(usable_cores() // rank_info.local_count, 1)
        self.loader_threads = min(cores, _MAX_LOADER_THREADS)
        cv2.setNumThreads(0)  # the loader's threads have an image each
        self.budget = Budget(self.device, self.options.memory_budget, self.replicas)

    def _open_inputs(self) -> None:
        options, leads = self.options, self.replicas.leads
        with without_warnings():  # the launcher has given them
            self.data = read_data(options.data)
        self.backup, self.map_device = backup_of(options, self.data), None
        if leads:
            self.backup.claim()
            if options.map_device:
                native.prepare(device := choose_device(options.map_device)[0])
                self.map_device = Device(device.type, device.index)
        self.start = find_start(options, self.data, self.backup, self.sync)
        self.record, self.spec = self.start.record, self.start.network.spec
        if self.record.time_limit and "valid" in self.data:
            self.options = options = replace(options, map=True)
        self.recipe: Recipe = RECIPES[self.record.recipe](
            self.spec, self.record, self.sync.batches_per_step, options.lr_scale
        )
        self.task = task = TASKS[options.task](options, self.data, self.spec, leads)
        self.samples = task.samples(self.record)
        lists = {"training": task.training} | (
            {"validation": task.validation} if options.scores else {}
        )
        self.start.plan_lines += note_data(self.record, lists)
        native.library("cpu")
        precision = settle_precision(options.precision, self.device, default="tf32")
        self.precision = Precision(precision, self.device, len(self.samples.sizes()) == 1)
        native.prepare(self.device)
        self.kernels = native.describe(self.device.type)
        if self.device.type == "cuda":
            self.kernels += f" in {precision}"
        cfg = hashlib.sha256(repr((self.spec.net, self.spec.layers)).encode()).hexdigest()
        sizes = [task.training_images, task.validation_images]
        self._check_replicas_agree({"cfg": cfg, "image lists": sizes})

    def _check_replicas_agree(self, own: Mapping[str, object]) -> None:
        """Each machine has its own command, and reads its own copy of the cfg and the lists."""
        first, *others = self.replicas.all_gather(own)
        for rank, other in enumerate(others, 1):
            if differing := [what for what in first if first[what] != other[what]]:
                raise DarknetError(
                    f"replica {rank} and replica 0 differ in their {differing[0]}: "
                    "give every machine the same files and command"
                )

    def _set_clock(self) -> Clock:
        record, net, every = self.record, self.spec.net, self.sync.steps_per_round
        seen = self.start.network.seen
        end = planned_end(record, seen // net.batch, net, self.task.training_images)
        if record.epochs or record.time_limit:
            record.max_batches = end
            self.recipe.revise(end)
        into_round, record.into_round = min(record.into_round, every - 1), 0
        self.steps_ahead = record.steps_ahead if any(record.steps_ahead) else []
        record.steps_ahead = []
        return Clock(seen, net.batch, end, self.sync.batches_per_step, every, into_round)

    def _build_network(self) -> None:
        self.network = self.start.network.to(self.device).train()
        self.network.aligned_loss = self.record.loss == "aligned"
        self.weights = FlatWeights(self.network)
        self.replicas.broadcast(self.weights.values)
        self.optimiser = self.recipe.optimiser(self.weights)
        self.optimiser.restore(self.start.buffers)
        self.start.buffers = {}

    def _fit_step(self, probe: MemoryProbe) -> Step:
        record = self.record

        def make_step(net: Net) -> Step:
            shared = self.sync, net, record.seed, self.link.beat, self.precision
            return Step(self.network, self.optimiser, *shared)

        # A resumed run tries its earlier choice first, to stay the same run.
        fewest = record.subdivisions if self.options.auto_subdivisions else None
        step = probe.fitting_step(make_step, fewest and min(fewest, self.spec.net.batch))
        record.subdivisions = step.split.net.subdivisions
        return step

    def _plan_checkpoints(self) -> Checkpoints:
        often = self.clock.max_batches < 10000 or self.record.time_limit
        usual = self.data.integer("saveweights", 1000 if often else 10000, low=1)
        intervals = [self.options.save_weights or usual, self.data.integer("savelast", 100, low=1)]
        numbered, last = (Milestones(n, n) for n in self.replicas.all_gather(intervals)[0])
        return Checkpoints(
            self.backup,
            numbered,
            last,
            self.network,
            self.optimiser,
            self.sync,
            self.record,
            make_record(self.spec, self.start.names, tile_scales=self.record.tile_scales),
            self.link.emit,
            self.progress.catch_up,
        )

    def _plan_scoring(self, probe: MemoryProbe) -> Scoring:
        options, due = self.options, None
        if options.scores:
            every = options.map_every or self.task.score_interval()
            waits = not (options.map_every or self.record.time_limit)
            due = Milestones(max(every, self.recipe.warm_up) if waits else every, every)
        kind = partial(BackgroundScoring, device=self.map_device) if options.map_device else Scoring
        scoring = kind(
            self.task,
            due,
            self.network,
            self.replicas,
            self.record,
            self.checkpoints,
            self.link,
            max((part.images for part in self.step.parts), default=1),
            self.step.release_graphs,
        )
        if due and not probe.fits(scoring.probe_memory):
            raise DarknetError(
                f"scoring one image does not fit in {self.budget.describe()}: "
                "allow more memory, or score elsewhere with -map_device"
            )
        return scoring

    def _requests(self) -> Iterator[BatchRequest]:
        """Under -time the end moves, so the loader is always kept a few batches ahead."""
        clock = self.clock.advance(self.steps_ahead[self.replicas.rank] if self.steps_ahead else 0)
        while self.record.time_limit or not clock.finished:
            end = self.record.max_batches or clock.max_batches
            yield BatchRequest(
                self.step.split.indices(clock.seen),
                self.samples.size_at(clock.iteration, end),
                self.recipe.is_closing(clock.iteration, self.task.training_images),
            )
            clock = clock.advance()

    def _plan(self) -> Planned:
        split, clock, timed = self.step.split, self.clock, bool(self.record.time_limit)
        plan = [
            *self.start.plan_lines,
            *self.task.plan_lines,
            outline.devices(self.replicas, self.kernels, self.loader_threads),
            outline.step(self.sync, split, clock, self.task.training_images, timed),
            *self.recipe.describe(),
            *outline.length(self.record, clock, self.options.patience),
            outline.saves(self.checkpoints, clock, timed),
            *outline.scores(self.scoring, clock, self.options.map_device),
        ]
        return Planned(
            name=self.backup.name,
            task=self.options.task,
            backup=os.fspath(self.backup.folder),
            layer_table=list(self.spec.table()),
            plan=plan,
            iteration=clock.iteration,
            max_batches=clock.max_batches,
            max_chart_loss=(
                split.net.max_chart_loss if "max_chart_loss" in self.spec.net_section else None
            ),
            training_images=self.task.training_images,
            score_name=self.task.score_name,
            losses=self.record.losses,
            scores=self.record.scores,
            best=self.record.best_score,
        )


def _steering_flags(options: TrainOptions) -> dict[str, object]:
    """Return the options that decide which collectives a replica calls, or what it computes."""
    names = (
        "task sync sync_every lr_scale precision rotate tile auto_subdivisions map_every "
        "map_epochs patience thresh iou_thresh"
    )
    flags: dict[str, object] = {f"-{name}": getattr(options, name) for name in names.split()}
    return {"-map_device": options.map_device is not None, "-map": options.scores} | flags
