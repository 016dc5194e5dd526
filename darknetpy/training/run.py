"""Puts one replica's run together from the options, and runs it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import torch

from darknetpy.data.stream import BatchRequest, stream_batches
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import is_out_of_memory
from darknetpy.layers.net import Net
from darknetpy.machine import compute_threads, usable_cores
from darknetpy.model.devices import choose_device
from darknetpy.ops.runtime import native
from darknetpy.ops.runtime.precision import settle_precision
from darknetpy.training import outline
from darknetpy.training.backup import Backup
from darknetpy.training.checkpoints import Checkpoints
from darknetpy.training.clock import Clock, Milestones
from darknetpy.training.events import DevicesChosen, Ended, Planned
from darknetpy.training.inputs import read_inputs
from darknetpy.training.launcher.link import LauncherLink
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
from darknetpy.training.step.uploads import upload_ahead
from darknetpy.training.tasks.shown_samples import ShownSamples
from darknetpy.training.tasks.task import TASKS

logger = logging.getLogger(__name__)

_MAX_LOADER_THREADS = 32


class Run:
    def __init__(self, options: TrainOptions, rank_info: RankInfo, link: LauncherLink) -> None:
        self.options, self.link = options, link
        self.replicas = Replicas(rank_info)
        self.sync = sync_mode(options.sync, self.replicas, options.sync_every)
        self._take_device(rank_info)
        self._open_inputs()
        link.beat()  # builds and data checks are over, so the watchdog may start
        self._build_network()
        probe = MemoryProbe(self.spec, self.samples, self.budget, self.replicas)
        self.step = self._fit_step(probe)
        self.clock = self._set_clock()
        self.checkpoints = self._plan_checkpoints()
        self.scoring = self._plan_scoring(probe) if options.scores else None
        self.samples.sources.cache_bytes = cache_bytes(options.cache, self.budget)
        if self.replicas.leads:  # last, so that a run which cannot start moves nothing
            self.backup.make_room(self.start.resumed, self.clock.batch)
            self.checkpoints.respect_earlier_best()

    def train(self) -> None:
        clock = self.clock
        if self.replicas.leads:
            self.link.emit(self._plan())
        if not self._has_nothing_to_do():
            clock = self._run_loop(clock)
        self.replicas.barrier()  # no replica leaves before the leader has saved
        weights = self.backup.path("final" if clock.finished else "last")
        self.link.emit(Ended(clock.iteration, clock.finished, os.fspath(weights)))

    def _has_nothing_to_do(self) -> bool:
        """Whether `-resume` found `_final` with its score, which must then stay as it is."""
        from_final = self.replicas.any(self.start.resumed == self.backup.path("final"))
        unscored = self.scoring is not None and self.scoring.is_due(self.clock)
        return self.clock.finished and from_final and not unscored

    def _run_loop(self, clock: Clock) -> Clock:
        batches = stream_batches(
            ShownSamples(self.samples) if self.options.show_imgs else self.samples,
            self._requests(),
            channels=self.spec.net.shape.channels,
            threads=self.loader_threads,
            pinned=self.device.type == "cuda",
        )
        if self.device.type == "cuda":
            batches = upload_ahead(batches, self.device)
        late = self.replicas.any(self.device.type == "cuda")
        progress = Progress(self.step, self.record, self.link.emit, self.recipe.advice, late)
        parts = self.step, progress, self.checkpoints, self.scoring, self.link
        loop = Loop(batches, self.recipe.rate, *parts)
        self.budget.enforce(threads=2 * self.loader_threads + 2)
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
        self.budget = Budget(self.device, self.options.memory_budget, rank_info.local_count)

    def _open_inputs(self) -> None:
        options, leads = self.options, self.replicas.leads
        self.data, self.spec = read_inputs(options)
        self.backup = Backup(self.data.folder("backup", "backup"), Path(options.cfg).stem)
        if leads:
            self.backup.claim()
            self.map_device = choose_device(options.map_device)[0] if options.map_device else None
            if self.map_device:
                native.prepare(self.map_device)
        self.start = find_start(options, self.data, self.spec, self.backup, self.sync)
        self.record = record = self.start.record
        self.recipe: Recipe = RECIPES[record.recipe](
            self.spec, record, self.sync.batches_per_step, options.lr_scale
        )
        self.task = TASKS[options.task](options, self.data, self.spec, leads)
        self.samples = self.task.samples(record.seed, self.recipe.mixing_ends)
        native.library("cpu")
        precision = settle_precision(options.precision, self.device, default="tf32")
        self.precision = Precision(precision, self.device, len(self.samples.sizes()) == 1)
        native.prepare(self.device)
        self.kernels = native.describe(self.device.type)
        if self.device.type == "cuda":
            self.kernels += f" in {precision}"
        self._check_replicas_agree()

    def _check_replicas_agree(self) -> None:
        """Each machine reads its own copy of the cfg and the lists."""
        options, task = self.options, self.task
        own = {
            "cfg": repr((self.spec.net, self.spec.layers)),
            "image lists": [task.training_images, task.validation_images],
            "flags": [options.sync, options.sync_every, options.lr_scale, options.map_every],
            "-precision": options.precision,
            "-rotate": options.rotate,
        }
        first, *others = self.replicas.all_gather(own)
        for rank, other in enumerate(others, 1):
            if differing := [what for what in first if first[what] != other[what]]:
                raise DarknetError(
                    f"replica {rank} and replica 0 differ in their {differing[0]}: "
                    "give every machine the same files and command"
                )

    def _build_network(self) -> None:
        self.network = self.start.network.to(self.device).train()
        flat = FlatWeights(self.network)
        self.replicas.broadcast(flat.values)
        self.optimiser = self.recipe.optimiser(flat)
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

    def _set_clock(self) -> Clock:
        net, every = self.spec.net, self.sync.steps_per_round
        into_round, self.record.into_round = min(self.record.into_round, every - 1), 0
        end = net.schedule.max_batches
        return Clock(
            self.network.seen, net.batch, end, self.sync.batches_per_step, every, into_round
        )

    def _plan_checkpoints(self) -> Checkpoints:
        end = self.clock.max_batches
        usual = self.data.integer("saveweights", 1000 if end < 10000 else 10000, low=1)
        intervals = [self.options.save_weights or usual, self.data.integer("savelast", 100, low=1)]
        numbered, last = (Milestones(n, n, end) for n in self.replicas.all_gather(intervals)[0])
        return Checkpoints(self.backup, numbered, last, self.step, self.record, self.link.emit)

    def _plan_scoring(self, probe: MemoryProbe) -> Scoring:
        every = self.options.map_every or self.task.score_interval()
        first = self.options.map_every or max(every, self.recipe.warm_up)
        due = Milestones(first, every, self.clock.max_batches)
        kind = BackgroundScoring if self.options.map_device else Scoring
        scoring = kind(self.task, due, self.step, self.checkpoints, self.link)
        if isinstance(scoring, BackgroundScoring) and self.replicas.leads and self.map_device:
            scoring.use_device(self.map_device)
        if not probe.fits(scoring.probe_memory):
            raise DarknetError(
                f"scoring one image does not fit in {self.budget.describe()}: "
                "allow more memory, or score elsewhere with -map_device"
            )
        return scoring

    def _requests(self) -> Iterator[BatchRequest]:
        clock = self.clock
        while not clock.finished:
            yield BatchRequest(
                self.step.split.indices(clock.seen), self.samples.size_at(clock.iteration)
            )
            clock = clock.advance()

    def _plan(self) -> Planned:
        split, clock = self.step.split, self.clock
        plan = [
            *self.start.plan_lines,
            outline.devices(self.replicas, self.kernels, self.loader_threads),
            outline.step(self.sync, split, clock, self.task.training_images),
            *self.recipe.describe(),
            outline.saves(self.checkpoints, clock),
            *([outline.scores(self.scoring, self.options.map_device)] if self.scoring else []),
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
        )
