"""The parts of `benchmarks gpu` that time one image, from host memory to boxes in host memory."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_parts.setting import Setting, gap
from benchmarks.harness.inference_models import random_network
from benchmarks.harness.turns import take_turns, time_calls
from benchmarks.peers.plain_torch import plain_boxes, plain_forward
from darknetpy.infer.predict import NMS_LIMIT, Predictor
from darknetpy.model.module import NetworkModule
from darknetpy.ops.runtime.precision import activation_type, cudnn_settings
from darknetpy.paths import shipped

SPEED = 3.0
CANDIDATES = 50  # scores above the threshold, as in a busy photo
ROUNDING = 1e-3  # of the outputs' norm, in float32

# From corners, scores, classes and the IoU limit to the places of the boxes that stay.
Nms = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def _opencv_nms(corners: Tensor, scores: Tensor, classes: Tensor, limit: float) -> Tensor:
    boxes = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), classes.tolist(), 0, limit)
    return torch.tensor(list(kept), dtype=torch.int64, device=corners.device)


def _peer_nms(setting: Setting) -> tuple[Nms, bool]:
    """torchvision's, if that works here, and whether it does."""
    try:
        from torchvision.ops import batched_nms

        ones = torch.ones(1, device=setting.device)
        batched_nms(ones.repeat(1, 4), ones, ones.long(), NMS_LIMIT)
    except Exception as error:  # it may be missing, or built for another torch
        setting.note(f"no torchvision ({error!r:.100}), so OpenCV's NMS stands in, unjudged")
        return _opencv_nms, False
    return batched_nms, True


def _survivors(rows: Tensor, threshold: float, nms: Nms) -> Tensor:
    """From one image's decoded rows, (place, class, box, score) for each detection."""
    places, classes = (rows[:, 5:] > threshold).nonzero(as_tuple=True)
    boxes, scores = rows[places, :4], rows[places, 5 + classes]
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    table = torch.cat([places[:, None], classes[:, None], boxes, scores[:, None]], 1)
    return table[nms(corners, scores, classes, NMS_LIMIT)]


class _Eager:
    """The network in plain torch, then torch's decoding and a peer's NMS."""

    def __init__(self, network: NetworkModule, precision: str, nms: Nms) -> None:
        self.precision, self.dtype, self.nms = precision, activation_type(precision), nms
        self.network = NetworkModule(network.spec).to(network.device).eval().requires_grad_(False)
        self.network.load_state_dict(network.state_dict())
        for block in self.network.blocks:
            if block.stored():
                block.to(self.dtype)

    def rows(self, image: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(image).to(self.network.device)[None].permute(0, 3, 1, 2)
        with cudnn_settings(self.precision, search=True):
            outputs = plain_forward(self.network, pixels.to(self.dtype) / 255)
        return plain_boxes(self.network, outputs)[0]

    def __call__(self, image: np.ndarray, threshold: float) -> Tensor:
        return _survivors(self.rows(image), threshold, self.nms).cpu()


def _compare(setting: Setting, network: NetworkModule, image: np.ndarray, nms: Nms) -> float:
    """Checks ours against the peers in float32. Returns a threshold that leaves CANDIDATES."""
    ours = Predictor(network.to_model())
    fitted = [ours.fit(image)]
    on_device = torch.from_numpy(ours.rows(fitted, 0.0)[0]).to(setting.device)
    found = gap(on_device, _Eager(network, "fp32", nms).rows(image))
    finding = f"in float32 the boxes and scores differ from eager's by {found:.1e} of the norm"
    setting.check(finding, found <= ROUNDING, gap=found)

    threshold = float(on_device[:, 5:].flatten().topk(CANDIDATES).values[-1]) - 1e-6
    scores = ours.detect(fitted, threshold)[0].scores
    own = sorted(scores[scores > threshold].tolist())
    peers = sorted(_survivors(on_device, threshold, nms)[:, -1].tolist())
    alike = len(own) == len(peers) and np.allclose(own, peers, rtol=1e-6, atol=0)
    setting.check(f"our NMS keeps {len(own)} boxes, and the peer's {len(peers)}", alike)
    return threshold


@torch.no_grad()
def detection(model: str, setting: Setting) -> None:
    side = setting.pick(416, 64)
    network = random_network(shipped("cfg") / f"{model}.cfg", side, setting.folder)
    network.to(setting.device).eval()
    image = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    nms, judged = _peer_nms(setting)
    threshold = _compare(setting, network, image, nms)
    wanted = [setting.wanted_precision] if setting.wanted_precision else ["fp32", "fp16"]
    for precision in dict.fromkeys(map(setting.settled, wanted)):
        network.inference_precision = precision
        ways: dict[str, Callable[[], object]] = {
            "darknetpy": functools.partial(Predictor(network.to_model()), [image], threshold),
            "eager": functools.partial(_Eager(network, precision, nms), image, threshold),
        }
        firsts = []
        for _ in range(5):
            began = time.perf_counter()
            ways["darknetpy"]()
            firsts.append(round(time.perf_counter() - began, 4))
            ways["eager"]()
        setting.note(f"{precision}: our first calls take {firsts} s", first_seconds=firsts)
        timers = {name: functools.partial(time_calls, way) for name, way in ways.items()}
        seconds = take_turns(timers, *setting.pick((3, 0.5), (1, 0.01)))
        ratio = seconds["eager"] / seconds["darknetpy"]
        finding = (
            f"{precision}: {1000 * seconds['darknetpy']:.2f} ms, {ratio:.1f} times eager's speed"
        )
        if judged:
            setting.judge(f"{finding}, target {SPEED:g}", ratio >= SPEED, seconds=seconds)
        else:
            setting.note(finding, seconds=seconds)
