"""The fast recipe's loss: its kernels against their reference, and both against autograd."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from darknetpy.ops.heads import aligned
from darknetpy.ops.heads.aligned import aligned_loss, rate_candidates
from darknetpy.ops.heads.boxes import IOU, MSE, BoxPair
from darknetpy.ops.heads.records import YoloOptions

ANCHORS = torch.tensor([[0.1, 0.12], [0.2, 0.35], [0.4, 0.25], [0.6, 0.7]])
MASKS = torch.tensor([[0, 1], [3, 2]], dtype=torch.int32)
PLAIN = YoloOptions(1, 0, 0.5, 1, 1, IOU, MSE, 1, 1, 1, math.inf, 0, 0, 0)


def scene(seed, grids, classes=3, images=2, capacity=5):
    generator = torch.Generator().manual_seed(seed)
    raws = [torch.randn(images, *grid, 2, 5 + classes, generator=generator) for grid in grids]
    truths = torch.rand(images, capacity, 5, generator=generator)
    truths[..., 2:4] = 0.02 + 0.6 * truths[..., 2:4]
    truths[..., 4] = (truths[..., 4] * classes).floor()
    truths[-1, capacity // 2 :] = 0
    return raws, truths


def losses(raws, truths, options, weights=None, reference=False):
    rate, loss = (op.reference if reference else op for op in (rate_candidates, aligned_loss))
    heads = [
        (raw, truths, ANCHORS, mask, [*map(float, options)])
        for raw, mask in zip(raws, MASKS, strict=False)
    ]
    ratings = None
    for head in heads:
        ratings = rate(*head, ratings)
    weights = torch.ones(raws[0].shape[-1] - 5) if weights is None else weights
    return [loss(*head, ratings, weights) for head in heads]


grids = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=2)


@given(grids, st.integers(0, 10**6), st.sampled_from([1, 1.2, 2, 4]), st.booleans())
def test_the_kernels_equal_their_references(grids, seed, scale_x_y, new_coords):
    raws, truths = scene(seed, grids)
    raws = [raw.sigmoid() for raw in raws] if new_coords else raws
    options = PLAIN._replace(scale_x_y=scale_x_y, new_coords=new_coords, label_smooth_eps=0.1)
    arguments = raws, truths, options, torch.tensor([1, 2, 1.5])
    torch.testing.assert_close(
        losses(*arguments), losses(*arguments, reference=True), rtol=1e-3, atol=1e-4
    )


def plain_loss(logits, truths, scale_x_y, new_coords):
    """One image's loss, a candidate at a time, for autograd."""
    rivals, targets = [], [torch.zeros(head.shape[:-1]) for head in logits]
    for truth in truths:
        candidates = []
        for number, head in enumerate(logits):
            grid = torch.tensor(head.shape[1::-1])
            box = truth[:4] * grid.repeat(2)
            reach = (box[2:].clamp(min=scale_x_y) / 2).clamp(max=1.5)
            for row, column, anchor in torch.ones(head.shape[:-1]).nonzero().tolist():
                cell, raw = torch.tensor([column, row]), head[row, column, anchor]
                if ((box[:2] - cell - 0.5).abs() > reach).any():
                    continue
                stretch = (2 * raw[2:4].sigmoid()) ** 2 if new_coords else raw[2:4].exp()
                centre = cell + (raw[:2].sigmoid() - 0.5) * scale_x_y + 0.5
                size = stretch * ANCHORS[MASKS[number, anchor]] * grid
                pair = BoxPair(torch.cat([centre, size]), box)
                iou = max(pair.iou.item(), 1e-3)
                score = (raw[4].sigmoid() * raw[5 + int(truth[4])].sigmoid()).item()
                sides = torch.stack([ANCHORS[MASKS[number, anchor]], truth[2:4]])
                shared = sides.amin(0).prod()
                fit = (shared / (sides.prod(1).sum() - shared)).item()
                place, alignment = (number, row, column, anchor), score**0.5 * iou**6 * fit**2
                candidates.append((iou, (iou * fit) ** 2, alignment, place, raw, pair))
        ious, claims, alignments, *_ = zip(*candidates, strict=True)
        for _, claim, alignment, *rest in candidates:
            target = max(ious) * alignment / max(alignments)
            rivals.append((claim, target, claim / sum(claims), truth[4].long(), *rest))
    total, taken = 0, set()
    for _, target, share, class_id, place, raw, pair in sorted(rivals, key=lambda x: -x[0]):
        if place not in taken:
            taken.add(place)
            targets[place[0]][place[1:]] = target
            total += aligned.BOX_GAIN * (target + share) * (1 - pair.diou(1))
            entropy = F.binary_cross_entropy_with_logits(
                raw[5:], F.one_hot(class_id, 3).float(), reduction="sum"
            )
            total += (target + share) * entropy
    for head, target in zip(logits, targets, strict=True):
        total += F.binary_cross_entropy_with_logits(head[..., 4], target, reduction="sum")
    return total


@pytest.mark.parametrize(("scale_x_y", "new_coords"), [(1.05, False), (2, False), (2, True)])
def test_the_delta_is_minus_the_gradient_of_the_loss(scale_x_y, new_coords, kernels):
    logits, truths = scene(1, [(5, 6), (2, 3)])
    logits = [head.requires_grad_() for head in logits]
    wanted = torch.autograd.grad(
        plain_loss([head[0] for head in logits], truths[0], scale_x_y, new_coords), logits
    )
    inputs = [head.sigmoid() if new_coords else head for head in logits]
    options = PLAIN._replace(scale_x_y=scale_x_y, new_coords=new_coords)
    deltas = [-delta for delta, _ in losses([x.detach() for x in inputs], truths, options)]
    for ours, theirs in zip(torch.autograd.grad(inputs, logits, deltas), wanted, strict=True):
        assert theirs[0, ..., :4].abs().max() > 0.1
        torch.testing.assert_close(ours[0], theirs[0], rtol=1e-3, atol=1e-4)


def test_of_two_equal_predictions_the_one_whose_anchor_fits_learns_more(kernels):
    raw = torch.zeros(1, 1, 1, 2, 8)
    raw[..., 1, 2:4] = (ANCHORS[0] / ANCHORS[1]).log()
    ((delta, _),) = losses([raw], torch.tensor([[[0.5, 0.5, *ANCHORS[0], 0]]]), PLAIN)
    fitting, other = delta[0, 0, 0]
    assert fitting[4] == pytest.approx(0.5, abs=1e-4) and other[4] < -0.4
    assert fitting[5] > 20 * other[5] > 0


@pytest.mark.parametrize("box", [[0.5, 0.5, 1e-4, 1e-4], [1, 1, 0.3, 0.3], [0.01, 0.5, 1, 1]])
def test_any_truth_is_counted_once_and_teaches_its_class(box, kernels):
    raws, _ = scene(0, [(4, 4), (2, 2)], images=1)
    results = losses(raws, torch.tensor([[[*box, 2]]]), PLAIN)
    assert sum(float(sums[0]) for _, sums in results) == pytest.approx(1)
    assert all(delta.isfinite().all() for delta, _ in results)
    assert sum(delta[..., 7].sum() for delta, _ in results) > 0.2  # the shares sum to 1


@pytest.mark.parametrize(
    "row",
    [
        [math.nan, 0.5, 0.2, 0.2, 0], [0.5, math.inf, 0.2, 0.2, 0], [1.1, 0.5, 0.9, 0.9, 0],
        [0.5, 0.5, 0, 0.2, 0], [0.5, 0.5, math.inf, 0.2, 0], [0.5, 0.5, 0.2, 0.2, 3],
        [0.5, 0.5, 0.2, 0.2, -1], [0.5, 0.5, 0.2, 0.2, math.nan],
    ],
)  # fmt: skip
def test_an_impossible_truth_teaches_nothing(row, kernels):
    raws, _ = scene(0, [(3, 3)], images=1)
    with_it = losses(raws, torch.tensor([[row]], dtype=torch.float32), PLAIN)
    torch.testing.assert_close(with_it, losses(raws, torch.zeros(1, 0, 5), PLAIN))


def test_the_references_read_nothing_on_the_host():
    raws, truths = scene(0, [(3, 3)])
    head = *(x.to("meta") for x in (raws[0], truths, ANCHORS, MASKS[0])), [*map(float, PLAIN)]
    ratings = rate_candidates.reference(*head, None)  # a meta tensor has no values to read
    delta, _ = aligned_loss.reference(*head, ratings, torch.ones(3, device="meta"))
    assert delta.shape == raws[0].shape
