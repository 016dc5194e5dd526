"""Networks and steps for the tests of the GPU's path."""

import torch

from benchmarks.shapes import HEAD, cfg_text, convolution
from darknetpy.data.stream import Batch
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec
from darknetpy.training.clock import Clock
from darknetpy.training.parallel.replicas import RankInfo, Replicas
from darknetpy.training.parallel.sync import WeightAveraging
from darknetpy.training.step.flat import FlatWeights
from darknetpy.training.step.muon import MuonOptimiser
from darknetpy.training.step.optimiser import Optimiser
from darknetpy.training.step.precision import Precision
from darknetpy.training.step.step import Step

REGION = (
    HEAD[: HEAD.index("[yolo]")] + "[region]\nanchors=1,1,2,2,3,3\nnum=3\nclasses=3\nsoftmax=1\n"
)
GAUSSIAN = HEAD.replace("filters=24", "filters=36").replace("[yolo]", "[Gaussian_yolo]")
SIMPLE = convolution(8, stride=2) + convolution(8, stride=2) + HEAD
# Every kind of node that a plan has.
VARIED = (
    convolution(16, stride=2)
    + "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n"
    + convolution(16).replace("leaky", "mish")
    + "[shortcut]\nfrom=-3\nactivation=leaky\n"
    + "[maxpool]\nsize=2\nstride=2\n"
    + convolution(16).replace("pad=1", "pad=1\ngroups=16")
    + convolution(64, size=1).replace("leaky", "swish")
    + "[batchnorm]\n"
    + convolution(8).replace("pad=1", "pad=1\ndilation=2")
    + "[upsample]\nstride=2\n"
    + "[route]\nlayers=-1,0\n"
    + HEAD
)


def make_network(folder, layers, device, **net):
    net = {"batch": 4, "subdivisions": 2, "width": 16, "height": 16, "burn_in": 0} | net
    (folder / "net.cfg").write_text(cfg_text(layers, **net))
    network = NetworkModule(
        read_spec(folder / "net.cfg"), generator=torch.Generator().manual_seed(1)
    )
    for name, buffer in network.named_buffers():
        if name.endswith("rolling_variance"):
            buffer.fill_(0.8)
    return network.to(device)


def make_batch(seed, side=16):
    random = torch.Generator().manual_seed(seed)
    images = torch.randint(256, (4, side, side, 3), generator=random, dtype=torch.uint8)
    truths = torch.rand(4, 3, 5, generator=random) * 0.8 + 0.1
    truths[..., 4] = torch.arange(3)
    truths[seed % 4] = 0
    return Batch(images, truths)


class Trainer:
    def __init__(self, network, precision="fp32", fast=False):
        net, self.flat = network.spec.net, FlatWeights(network.train())
        self.start = self.flat.values.clone()
        self.clock = Clock(network.seen, net.batch, net.schedule.max_batches)
        self.step = Step(
            network,
            MuonOptimiser(self.flat, network.spec, 0, 100) if fast else Optimiser(self.flat, net),
            WeightAveraging(Replicas(RankInfo())),
            net,
            seed=3,
            precision=Precision(precision, network.device),
        )
        self.graph_runner = self.step.learner.graph_runner

    def train(self, *batches, rate=1e-3):
        """Each step's statistics."""
        found = []
        for batch in batches:
            found.append(self.step(batch, self.clock, rate))
            self.clock = self.clock.advance()
        return torch.stack(found)

    def change(self):
        return (self.flat.values - self.start).cpu()


def gap(found, expected):
    return float((found.cpu() - expected.cpu()).norm() / expected.norm())
