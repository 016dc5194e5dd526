"""The prior of new heads, and `-recipe fast`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from training.in_process import prepared, train

from benchmarks.shapes import HEAD, convolution
from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Record
from darknetpy.formats.weights import read_weights, write_weights
from darknetpy.layers.context import Context
from darknetpy.model.spec import read_spec
from darknetpy.training.step.muon import orthogonalisers
from darknetpy.training.step.recipes import RECIPES, DarknetRecipe
from project import tiny_cfg, tiny_project

BODY = convolution(8, stride=2) * 2
FINAL = Path("backup/net_final.weights")
HEADS = {
    "yolo": (HEAD, 4),
    "new_coords": (HEAD.replace("linear", "logistic") + "new_coords=1\n", 4),
    "gaussian": (HEAD.replace("[yolo]", "[Gaussian_yolo]").replace("=24\n", "=36\n"), 8),
    "region": (
        HEAD.partition("[yolo]")[0] + "[region]\nanchors=1,1,2,2,3,3\nnum=3\nclasses=3\n",
        4,
    ),
    "behind a dropout": (HEAD.replace("[yolo]", "[dropout]\n[yolo]"), 4),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_project(tmp_path, data="savelast=5\n"))


def use(layers, **net):
    Path("net.cfg").write_text(tiny_cfg(layers, **net))


def start_of(*arguments, **options):
    with prepared(*arguments, **options) as run:
        return run.network


def head_biases(network):
    return network.blocks[2].bias.detach().view(3, -1)


@pytest.mark.parametrize(("head", "row"), HEADS.values(), ids=HEADS)
def test_a_new_head_starts_with_a_low_objectness_and_else_as_in_darknet(head, row):
    use(BODY + head)
    ours, darknets = start_of(), start_of(objectness_bias=0)
    assert (head_biases(ours)[:, row] == -4.5).all() and not head_biases(darknets).any()
    head_biases(ours)[:, row] = 0
    assert all(map(np.array_equal, ours.stored_arrays(), darknets.stored_arrays()))


def test_the_prior_follows_a_backbone_and_leaves_loaded_heads_alone():
    network = start_of(objectness_bias=1)
    network.save_weights("whole.weights")
    write_weights("net.conv.2", 0, list(network.stored_arrays())[:-2])
    assert (head_biases(start_of("whole.weights", recipe="fast"))[:, 4:] == torch.eye(4)[0]).all()
    assert (head_biases(start_of("net.conv.2"))[:, 4] == -4.5).all()


def test_freezing_layers_that_got_no_weights_is_warned_of(caplog):
    use(BODY + "stopbackward=1\n" + HEAD)
    start_of()
    assert "freezes layers that got no weights" in caplog.text


@pytest.mark.parametrize(("rows", "columns", "rank"), [(8, 72, 8), (16, 16, 3), (32, 288, 1)])
def test_the_iteration_on_squares_equals_newton_schulz_on_the_matrix(rows, columns, rank):
    random = torch.Generator().manual_seed(0)
    x = torch.randn(rows, rank, generator=random) @ torch.randn(rank, columns, generator=random)
    (mixer, _), (length, nothing) = orthogonalisers(torch.stack([x @ x.T, torch.zeros(rows, rows)]))
    plain = x.double() / x.norm()
    for _ in range(5):
        gram = plain @ plain.T
        plain = 3.4445 * plain + (-4.775 * gram + 2.0315 * gram @ gram) @ plain
    assert (mixer @ x - plain).norm() < 0.02 * plain.norm()
    assert float(length) == pytest.approx(float(plain.norm()), rel=0.03) and nothing == 0
    assert all(0.6 < value < 1.25 for value in torch.linalg.svdvals(mixer @ x)[:rank])


def test_fast_learns_with_no_rate_from_the_cfg_and_says_what_it_replaces():
    use(BODY + convolution(16, stride=2) + HEAD, max_batches=150, learning_rate=0, adam=1)
    run = train(recipe="fast")
    steps = run.events("Stepped")
    assert np.mean([one["loss"] for one in steps[-20:]]) < 0.8 * np.mean(
        [one["loss"] for one in steps[:20]]
    )
    rates = [one["rate"] for one in steps]
    assert rates[0] < max(rates) / 4 and 0 < rates[-1] < max(rates) / 20
    assert "in place of the cfg's learning_rate" in str(run.events("Planned")[0]["plan"])


@pytest.mark.parametrize("head", ["yolo", "new_coords", "gaussian", "region"])
def test_only_yolo_heads_get_the_aligned_loss(head):
    use(BODY + HEADS[head][0])
    with prepared(recipe="fast") as run:
        images, truths = torch.rand(2, 3, 32, 32), torch.tensor([[[0.4, 0.6, 0.3, 0.3, 1]]] * 2)
        (ours,) = run.network.head_losses(images, truths, Context())
        run.network.aligned_loss = False
        (darknets,) = run.network.head_losses(images, truths, Context())
        changed = not torch.equal(ours.delta, darknets.delta)
        assert (
            changed == (head in ("yolo", "new_coords")) == ("aligned" in str(run.recipe.describe()))
        )


@pytest.mark.parametrize(
    "keys",
    [{"policy": "steps", "steps": "600,900", "scales": ".1,.1"}, {"policy": "poly"},
     {"policy": "step", "step": 250, "scale": 0.5}, {"policy": "exp", "gamma": 0.99},
     {"policy": "sigmoid", "step": 500, "gamma": 0.01}, {"policy": "sgdr", "sgdr_cycle": 300}],
    ids=lambda keys: keys["policy"],
)  # fmt: skip
def test_darknets_schedule_is_stretched_to_a_new_end(keys):
    use(BODY + HEAD, max_batches=1000, burn_in=100, **keys)
    recipe = DarknetRecipe(read_spec("net.cfg"), Record(0), 1, None)
    rates = [recipe.rate(iteration) for iteration in range(10, 1001, 10)]
    recipe.revise(100)
    assert [recipe.rate(iteration) for iteration in range(1, 101)] == pytest.approx(rates)


def test_a_much_shorter_run_keeps_a_burn_in_and_fast_equals_a_cfg_of_that_length():
    use(BODY + HEAD, max_batches=500000, burn_in=1000)
    slow, fast = (kind(read_spec("net.cfg"), Record(0), 2, None) for kind in RECIPES.values())
    slow.revise(600), fast.revise(600)
    assert slow.warm_up == 60
    planned = RECIPES["fast"](read_spec("net.cfg", {"max_batches": "600"}), Record(0), 2, None)
    for iteration in range(2, 601, 2):
        assert fast.rate(iteration) == planned.rate(iteration)


@pytest.mark.parametrize(("images", "first"), [(16, 480), (160, 300), (1000, 0)])
def test_fast_closes_for_a_fifth_of_the_run_or_thirty_epochs(images, first):
    use(BODY + HEAD, max_batches=600, batch=16)
    fast = RECIPES["fast"](read_spec("net.cfg"), Record(0), 1, None)
    assert [n for n in range(600) if fast.is_closing(n, images)] == list(range(first, 600))


def test_fast_resumes_exactly_without_being_named_again(caplog):
    write_weights("net.conv.2", 0, list(start_of().stored_arrays())[:-2])
    train("net.conv.2", recipe="fast")
    whole = FINAL.read_bytes()
    FINAL.unlink()
    assert len(train(resume=True).events("Stepped")) == 2
    assert FINAL.read_bytes() == whole and not caplog.text
    train("backup/net_last.weights", recipe="darknet")
    assert "Momentum is reset, because the run had -recipe fast" in caplog.text


@pytest.mark.parametrize(
    ("key", "held"),
    [
        ("stopbackward=1", {0, 1}),
        ("learning_rate=0", {1}),
        ("dont_update=99", {1}),
        ("burnin_update=9", {1}),
        ("train_only_bn=1", {0, 1}),
        ("clip=0.01", set()),
    ],
)
def test_fast_obeys_the_keys_that_hold_layers(key, held):
    use(BODY + f"{key}\n" + convolution(8) + HEAD, max_batches=3)
    start_of().save_weights("start.weights")
    before, after = start_of("start.weights"), train("start.weights", recipe="fast").network
    pairs = enumerate(zip(before.blocks[:4], after.blocks, strict=False))
    assert held == {
        index for index, (a, b) in pairs if all(map(torch.equal, a.parameters(), b.parameters()))
    }
    assert (after.blocks[1].weight.abs().max() <= 0.01) == key.startswith("clip")


def test_fast_settles_the_rolling_statistics_within_a_short_run():
    use(BODY + HEAD, max_batches=30, batch=8, subdivisions=8)
    fast, slow = (
        train(recipe=recipe, lr_scale=0, auto_subdivisions=True).network.blocks[0].rolling_variance
        for recipe in ("fast", "darknet")
    )
    assert torch.allclose(fast, slow / (1 - 0.99**30), rtol=0.35)


def test_fast_trains_a_classifier_whose_scores_fail_in_an_outage():
    images = Path("train.txt").read_text().split()
    for index, image in enumerate(images):
        images[index] = Path(image).rename(f"images/{('cat', 'dog')[index % 2]}{index}.jpg")
    Path("train.txt").write_text("\n".join(map(str, images)))
    Path("obj.names").write_text("cat\ndog\n")
    Path("obj.data").write_text("classes=2\ntrain=train.txt\nlabels=obj.names\nbackup=backup\n")
    end = "[avgpool]\n[connected]\noutput=9\nactivation=relu\n[connected]\noutput=2\n"
    use(BODY + end + "activation=linear\n[softmax]\n", max_batches=80, max_crop=32, batch=8)
    losses = [one["loss"] for one in train(task="classifier", recipe="fast").events("Stepped")]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    assert read_weights(FINAL).seen == 640

    with Path("obj.data").open("a") as data:
        data.write("valid=train.txt\n")
    with prepared(task="classifier", topk=True) as run:
        for image in images[:3]:
            image.write_bytes(b"")
        with pytest.raises(DarknetError, match="3 of 10 validation images cannot be read"):
            run.task.measure(run.network.eval().to_model(), range(10), 1, lambda: None)
