"""The rule of several replicas, written out plainly in one process with torch's own optimiser."""

import copy

import numpy as np
import torch

from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.formats.weights import read_weights
from darknetpy.model.module import NetworkModule
from darknetpy.model.spec import read_spec


def write_start(folder):
    """Random weights as start.weights, with variances that let them detect."""
    network = NetworkModule(
        read_spec(folder / "net.cfg"), generator=torch.Generator().manual_seed(0)
    )
    for name, buffer in network.named_buffers():
        if name.endswith("rolling_variance"):
            buffer.fill_(0.2)
    network.save_weights(folder / "start.weights")
    return "start.weights"


def darknets_sgd(network):
    weights = [p for name, p in network.named_parameters() if name.endswith(".weight")]
    others = [p for name, p in network.named_parameters() if not name.endswith(".weight")]
    groups = [{"params": weights, "weight_decay": network.spec.net.decay}, {"params": others}]
    return torch.optim.SGD(groups, lr=0, momentum=network.spec.net.momentum)


def simulate(folder, seed, replicas, sync_every, rate_scale):
    """The values of `_final`, from start.weights."""
    spec = read_spec(folder / "net.cfg")
    net = spec.net
    samples = DetectionSamples(load_training_set(folder / "train.txt", 3, 200), spec, seed)
    first = NetworkModule(spec, read_weights(folder / "start.weights")).train()
    networks = [copy.deepcopy(first) for _ in range(replicas)]
    optimisers = [darknets_sgd(network) for network in networks]
    index = 0
    steps = -(-net.schedule.max_batches // replicas)
    for step in range(1, steps + 1):
        for network, optimiser in zip(networks, optimisers, strict=True):
            for _ in range(net.subdivisions):
                images, truths = [], torch.zeros(net.mini_batch, 200, 5)
                for padded in truths:
                    image, boxes = samples.sample(index, samples.size_at(0))
                    images.append(torch.tensor(image).permute(2, 0, 1) / 255)
                    padded[: len(boxes)] = torch.tensor(boxes)
                    index += 1
                (network.loss(torch.stack(images), truths) / net.subdivisions).backward()
            for group in optimiser.param_groups:
                group["lr"] = rate_scale * net.schedule.rate(step * replicas, 0)
            optimiser.step()
            optimiser.zero_grad()
        if step % sync_every == 0 or step == steps:
            mean = np.mean([flat(network) for network in networks], 0)
            for network in networks:
                network.fill(mean)
    return mean


def flat(network):
    return np.concatenate([array.ravel() for array in network.stored_arrays()])


def assert_same_training(folder, path, wanted):
    """Equal to a thousandth of how far training moved each array."""
    spec = read_spec(folder / "net.cfg")
    ends = np.cumsum([array.values for layer in spec.layers for array in layer.arrays()])[:-1]
    ours, start = (read_weights(folder / name).values for name in (path, "start.weights"))
    for own, other, before in zip(*(np.split(v, ends) for v in (ours, wanted, start)), strict=True):
        change = np.abs(other - before).max()
        assert change > 1e-5
        np.testing.assert_allclose(own, other, rtol=0, atol=1e-6 + 1e-3 * change)
