import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import darknetpy
from darknetpy import Dataset
from darknetpy.data.augment.detection_samples import DetectionSamples
from darknetpy.data.sets.dataset import load_training_set
from darknetpy.model.spec import read_spec
from project import tiny_cfg


def test_the_samples_are_those_of_training_and_suit_the_loss(model):
    dataset, spec = Dataset("obj.data", "net.cfg", seed=3), read_spec("net.cfg")
    assert len(dataset) == 12 * 4
    listed = load_training_set(model / "train.txt", 3, 200)
    pixels, boxes = DetectionSamples(listed, spec, 3).sample(5, (48, 32))
    image, truths = dataset[5]
    assert torch.equal((image * 255).round().byte(), torch.from_numpy(pixels).permute(2, 0, 1))
    assert truths[: len(boxes)].tolist() == boxes.tolist() != []
    assert not truths[len(boxes) :].any()
    assert not torch.equal(image, Dataset("obj.data", "net.cfg", seed=4)[5][0])
    network = darknetpy.load("net.cfg", device="cpu").train()
    network.loss(*next(iter(DataLoader(dataset, batch_size=4)))).backward()
    assert network.layers[0].weight.grad.abs().sum() > 0


def test_workers_and_pickles_give_the_same_samples(model):
    dataset = Dataset("obj.data", "net.cfg", overrides={"max_batches": 2, "width": 64})
    images = torch.stack([image for image, _ in dataset])
    assert images.shape == (8, 3, 32, 64)
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[-1][0], images[-1])
    loader = DataLoader(dataset, batch_size=2, num_workers=2)
    assert torch.equal(torch.cat([batch for batch, _ in loader]), images)


def test_a_classifiers_truths_are_one_hot(model, tmp_path):
    (tmp_path / "net.cfg").write_text(tiny_cfg("[connected]\noutput=2\n[softmax]\n"))
    (tmp_path / "labels.txt").write_text("train0\ntrain1\n")
    (tmp_path / "list.txt").write_text(f"{model}/images/train0.jpg\n{model}/images/train1.jpg\n")
    (tmp_path / "obj.data").write_text("classes=2\ntrain=list.txt\nlabels=labels.txt\n")
    dataset = Dataset(tmp_path / "obj.data", tmp_path / "net.cfg")
    assert {tuple(truths.tolist()) for _, truths in dataset} == {(1, 0), (0, 1)}
    with pytest.raises(darknetpy.DarknetError, match="no sample 'first'"):
        dataset["first"]
