"""Training's use of the null GPU's memory, without the costs on the host that do not bear on it."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
import torch

from darknetpy.data.stream import Batch, BatchRequest, blank_batch
from darknetpy.errors import DarknetError
from darknetpy.evaluation.batches import default_batch, in_shrinking_batches
from darknetpy.infer.predict import NMS_LIMIT, Predictor, RawDetections, ResizedImage
from darknetpy.layers.net import Net
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.model.training_sizes import training_sizes
from darknetpy.ops.runtime.precision import settle_precision
from darknetpy.paths import shipped
from darknetpy.training.clock import Clock
from darknetpy.training.memory.budget import Budget, release_cached
from darknetpy.training.memory.probe import MemoryProbe
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.muon import MuonOptimiser
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision
from darknetpy.training.step.step import Step
from darknetpy.training.step.uploads import Uploader

GPU, MIB = torch.device("cuda", 0), 2**20
MINI_BATCHES = 3  # that a step runs, at most; the rest would repeat their allocations
BOXES = 200  # that an image has room for
FINEST_MIB = 16  # of the search for the least memory


class BlankRun:
    """A shipped cfg with training's own trial, caps, uploads and steps, on blank images."""

    def __init__(
        self, model: str, keys: Mapping[str, str] | None = None, fast: bool = False
    ) -> None:
        self.spec = spec = read_spec(shipped("cfg") / f"{model}.cfg", dict(keys or {}))
        self.network = NetworkModule(spec).to(GPU).train()
        flat, self.sizes = FlatWeights(self.network), training_sizes(spec)
        self.optimiser = MuonOptimiser(flat, spec, 0, 1000) if fast else Optimiser(flat, spec.net)
        self.precision = Precision(settle_precision(None, GPU, "tf32"), GPU, len(self.sizes) == 1)
        self.samples = SimpleNamespace(sizes=lambda: self.sizes, truth_shape=(BOXES, 5))
        self.replicas, self.uploader = Replicas(RankInfo()), Uploader(GPU)
        self._card_mib = torch.cuda.get_device_properties(GPU).total_memory // MIB

    def fit(self, free_mib: int, fewest: int | None) -> Step:
        """Run the trials on a card that has so much for this process, and return their step.

        With `fewest`, the subdivisions are the first from there that fit.
        """
        probe = self._probe(free_mib)
        step = probe.fitting_step(self._make_step, fewest)
        if not probe.fits(lambda: self._score(step, batches=1)):
            raise DarknetError("scoring does not fit")
        return step

    def least_memory(self) -> int:
        """Return the fewest MiB, nearly, in which the cfg's own subdivisions pass the trial."""
        step = self._make_step(self.spec.net)
        torch.cuda.reset_peak_memory_stats()
        if not self._probe(self._card_mib).step_fits(step):
            raise DarknetError("the cfg does not fit on the whole card")
        low = torch.cuda.max_memory_allocated() // MIB
        high = round(1.1 * torch.cuda.max_memory_reserved() / MIB) + 256
        while high - low > max(FINEST_MIB, low // 200):
            middle = (low + high) // 2
            low, high = (low, middle) if self._probe(middle).step_fits(step) else (middle, high)
        return high

    def train(self, step: Step) -> None:
        """Take steps at several sizes, with a score in their midst. A shortage is raised."""
        sizes = self.sizes
        largest, middle, second = sizes[-1], sizes[len(sizes) // 2], sizes[max(len(sizes) - 2, 0)]
        schedule = [*[largest] * 3, *[middle] * 3, second, largest, middle]
        self.budget.enforce(threads=0)
        clock = Clock(0, self.spec.net.batch, 10**6)
        step.parts = step.parts[:MINI_BATCHES]
        for number, batch in enumerate(self.uploader.ahead(self._batches(schedule))):
            step(batch, clock, 1e-3)
            clock = clock.advance()
            if number == len(schedule) - 3:
                self._score(step, batches=4)
        step.release_graphs()

    def _probe(self, free_mib: int) -> MemoryProbe:
        os.environ["NULL_TAKEN_MB"] = str(self._card_mib - free_mib)
        self.budget = Budget(GPU, None, self.replicas)
        return MemoryProbe(self.spec, self.samples, self.budget, self.uploader)

    def _make_step(self, net: Net) -> Step:
        alone = WeightAveraging(self.replicas)
        return Step(self.network, self.optimiser, alone, net, 0, precision=self.precision)

    def _batches(self, sizes: Sequence[tuple[int, int]]) -> Generator[Batch, None, None]:
        for size in sizes:
            request = BatchRequest(range(self.spec.net.batch), size)
            yield blank_batch(self.samples, request, 3, pinned=True)

    def _score(self, step: Step, batches: int) -> None:
        def detect(images: list[ResizedImage]) -> list[RawDetections]:
            truths = np.zeros((len(images), 8, 5), np.float32)
            return predictor.detect_with_statistics(images, 0.005, NMS_LIMIT, truths)[0]

        step.release_graphs()
        release_cached(GPU)
        predictor = Predictor(self.network.to_model(copy=False))
        size = min(default_batch(GPU), step.split.net.mini_batch)
        images = (predictor.fit(np.zeros((48, 64, 3), np.uint8)) for _ in range(batches * size))
        list(in_shrinking_batches(detect, images, size))
        predictor = None
        release_cached(GPU)
