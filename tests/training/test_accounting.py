"""Iterations, images, rates and milestones mean the same on any number of devices."""

import re

import pytest
from training.simulation import assert_same_training, simulate, write_start

from benchmarks.shapes import HEAD, convolution
from darknetpy.formats.weights import read_weights
from project import TRAIN, run, step_lines, tiny_project

BATCH, END, BURN_IN, RATE = 4, 22, 8, 0.002


def cpus(count):
    return "-gpus", ",".join(["cpu"] * count)


@pytest.fixture(scope="module", params=[1, 2, 3, 4])
def finished(request, tmp_path_factory):
    folder = tiny_project(
        tmp_path_factory.mktemp("run"), data="saveweights=5\nsavelast=100\n",
        max_batches=END, burn_in=BURN_IN, steps=16, scales=0.1,
    )  # fmt: skip
    flags = *cpus(request.param), "-seed", 5, "-map_every", 12
    return request.param, folder, run(folder, *TRAIN, write_start(folder), *flags).stdout


class TestOnOneToFourReplicas:
    def test_iterations_and_max_batches_mean_the_same_images(self, finished):
        count, folder, output = finished
        lines = step_lines(output)
        assert [line.iteration for line in lines] == list(range(count, END + count, count))
        assert all(line.images == line.iteration * BATCH for line in lines)
        seen = read_weights(folder / "backup/net_final.weights").seen
        assert seen == lines[-1].images and 0 <= seen - END * BATCH < count * BATCH

    def test_burn_in_and_steps_mean_the_same_iterations(self, finished):
        count, _, output = finished
        for iteration, _, rate, _ in step_lines(output):
            factor = 0.1 if iteration >= 16 else min(iteration / BURN_IN, 1) ** 4
            assert rate == pytest.approx(count * RATE * factor, abs=1e-6)

    def test_one_rank_prints_and_saves_and_every_milestone_fires_once(self, finished):
        count, folder, output = finished
        saved = re.findall(r"^Saving weights to backup/net_(\d+|final)\.weights$", output, re.M)
        assert saved == ["5", "10", "15", "20", "final"]
        assert output.count("mean_average_precision") == 2
        assert output.count("Total BFLOPS") == output.count("Learning Rate") == 1
        assert output.startswith("Training on the CPU" if count == 1 else f"Training {count} rep")
        for milestone in (5, 10, 15, 20):  # named after the milestone, with the true count inside
            round_end = milestone + -milestone % {1: 1, 2: 4, 3: 12, 4: 4}[count]
            iteration = read_weights(folder / f"backup/net_{milestone}.weights").seen // BATCH
            assert iteration == min(round_end, step_lines(output)[-1].iteration)

    def test_weights_equal_a_simulation_of_the_rule(self, finished):
        count, folder, _ = finished
        wanted = simulate(folder, 5, count, {1: 1, 2: 2, 3: 4, 4: 1}[count], rate_scale=count)
        assert_same_training(folder, "backup/net_final.weights", wanted)

    def test_sharded_map_drops_and_doubles_no_image(self, finished):
        _, folder, output = finished
        alone = run(folder, "detector", "map", "obj.data", "net.cfg", "backup/net_final.weights")
        report = r" detections_count.*?mean average precision[^\n]*"
        assert re.findall(report, output, re.S)[-1] == re.findall(report, alone.stdout, re.S)[0]

    def test_the_plan_and_the_speed_are_shown(self, finished):
        count, _, output = finished
        assert f"of {count * BATCH} images per step" in output
        assert ("-sync exact gives one device's result" in output) == (count > 1)
        assert "First mAP at iteration 12" in output and "(first at 5)" in output
        assert re.search(r"[\d.]+ images/s, \d+% of the time waiting for data", output)


def test_sync_every_and_lr_scale_replace_the_defaults(tmp_path):
    tiny_project(tmp_path, max_batches=16)
    flags = *cpus(2), "-seed", 1, "-sync_every", 3, "-lr_scale", 0.5
    run(tmp_path, *TRAIN, write_start(tmp_path), *flags)
    assert_same_training(tmp_path, "backup/net_final.weights", simulate(tmp_path, 1, 2, 3, 0.5))


@pytest.mark.parametrize(
    ("replicas", "batch", "subdivisions"),
    [
        pytest.param(2, 8, 4, id="whole mini-batches"),
        pytest.param(3, 8, 2, id="unevenly split mini-batches"),
        pytest.param(3, 4, 2, id="a replica with nothing to do"),
    ],
)
def test_targets_are_never_split_wrongly_so_sync_exact_equals_one_device(
    tmp_path, replicas, batch, subdivisions
):
    # The images have from none to four boxes.
    layers = convolution(8, stride=2) + "[dropout]\n" + convolution(8, stride=2) + HEAD
    tiny_project(
        tmp_path, layers + "iou_loss=ciou\n", batch=batch, subdivisions=subdivisions, max_batches=8
    )
    train = *TRAIN, write_start(tmp_path), "-seed", 2
    alone = step_lines(run(tmp_path, *train, *cpus(1)).stdout)
    wanted = read_weights(tmp_path / "backup/net_final.weights")

    together = step_lines(run(tmp_path, *train, *cpus(replicas), "-sync", "exact").stdout)

    assert together == [pytest.approx(line, rel=1e-4) for line in alone]
    assert read_weights(tmp_path / "backup/net_final.weights").seen == wanted.seen
    assert_same_training(tmp_path, "backup/net_final.weights", wanted.values)
