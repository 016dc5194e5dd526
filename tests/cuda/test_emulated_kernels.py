"""The CUDA sources and their bindings, run on the CPU under sanitizers, against the references."""

from contextlib import closing

import pytest
import torch

from darknetpy.ops import batch_norm, nms, pool
from darknetpy.ops.cuda import convolution, pooled_norm
from darknetpy.ops.cuda.convolution import SlidingWindow
from darknetpy.ops.runtime.registry import OPS
from darknetpy.selftest import checks
from darknetpy.selftest.checks import CPU, difference, outcome
from darknetpy.selftest.samples import SAMPLES
from darknetpy.selftest.tensors import ALL_TYPES, TensorMaker
from emulation import Caught, Emulator, load_into_torch

each_op = pytest.mark.parametrize("op", checks.ops_of("cuda"), ids=lambda op: op.name)


def small_samples(op, types):
    samples = SAMPLES[op](TensorMaker(types))
    return [sample for sample in samples if sample.arguments[0].numel() < 20_000]


def check(emulator, op, sample):
    found = outcome(emulator.run(op), sample, CPU)
    assert difference(found, outcome(op.reference, sample, CPU)) == "", sample.name
    return found


@each_op
def test_kernel_equals_its_reference_within_its_memory(op, emulator):
    for sample in SAMPLES[op](TensorMaker(ALL_TYPES)):
        check(emulator, op, sample)
    assert len(emulator.calls) >= 3


@each_op
def test_kernel_has_no_race_and_ignores_the_order_of_threads_and_blocks(op, builds, emulator):
    with closing(Emulator(builds("thread").program)) as watched:
        watched.backwards = True
        for sample in small_samples(op, (torch.float16,)):
            backwards = check(watched, op, sample)
            forwards = outcome(emulator.run(op), sample, CPU)
            torch.testing.assert_close(backwards, forwards, rtol=0, atol=0, equal_nan=True)
    assert watched.calls


# The op, its file, the right and the wrong text, the sanitizer, and words of the report.
BUGS = {
    "overrun": ("momentum_update", "update.cu", ">= packs", "> packs", "address", "overflow"),
    "misaligned": (
        "momentum_update",
        "update.cu",
        "= aligned ?",
        "= true ?",
        "address",
        "misaligned",
    ),
    "shared overrun": ("nms", "nms.cu", "sizeof(Group)", "512", "address", "overflow"),
    "short warp": ("nms", "nms.cu", ".x < kWarp", ".x < 31", "address", "do not reach"),
    "block barrier": (
        "nms",
        "nms.cu",
        "__syncthreads();  // its",
        "//",
        "thread",
        "data race",
    ),
    "warp barrier": ("nms", "nms.cu", "__syncwarp();", "", "thread", "data race"),
    "staging barrier": ("head_decode", "heads.cu", "__syncthreads();", "", "thread", "data race"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, builds):
    name, file, right, wrong, sanitizer, report = BUGS[bug]
    op = OPS[name]
    program = builds(sanitizer).with_bug(file, right, wrong)
    with closing(Emulator(program)) as broken, pytest.raises(Caught, match=report):
        for sample in small_samples(op, (torch.float32,)):
            outcome(broken.run(op), sample, CPU)


def test_a_copy_that_is_used_before_it_is_awaited_gives_a_wrong_result(builds):
    op = convolution.tensor_core_convolution
    program = builds("thread").with_bug("convolution.cu", "<kStages - 2>", "<kStages - 1>")
    sample = small_samples(op, (torch.float16,))[0]
    with closing(Emulator(program)) as broken, pytest.raises((Caught, AssertionError)):
        check(broken, op, sample)


def test_the_cuda_only_ops_through_torchs_own_abi(builds, tmp_path):
    """The stand-in for torch cannot vouch for optional tensors, lists and scratch memory."""
    load_into_torch(
        tmp_path, "cuda/convolution.cu", "cuda/epilogue.cu", "bind/cuda/inference_ops.cpp"
    )
    for op in (convolution.finish_convolution, convolution.tensor_core_convolution):
        for sample in small_samples(op, (torch.float32,))[:4]:
            found, expected = (outcome(way, sample, CPU) for way in (op.run_native, op.reference))
            assert difference(found, expected) == "", sample.name


def far_apart(values):
    """The same matrix with its last rows past 2^32 values. Only its rows take up memory."""
    rows, columns = values.shape
    stride = 2**30 + 8
    try:
        return torch.empty_strided((rows, columns), (stride, 1), dtype=values.dtype).copy_(values)
    except RuntimeError:
        pytest.skip("this system does not reserve 8 GB of untouched memory")


def test_offsets_past_32_bits(emulator):
    source = TensorMaker(ALL_TYPES)
    x, weights = source.matrix(5, 8, 0, torch.float16), source.matrix(8, 8, 0, torch.float16)
    ones, far = torch.ones(8), far_apart(x)
    norm = (ones, ones, ones, ones, 1)
    for op, arguments in (
        (batch_norm.channel_moments, lambda m: (m,)),
        (batch_norm.normalise_activate, lambda m: (m, *norm)),
        (batch_norm.normalise_backward_sums, lambda m: (m, m, *norm)),
        (pooled_norm.pooled_backward_sums, lambda m: (m[:1], m[1:], m[1:], *norm[:4], 2)),
    ):
        assert difference([emulator.run(op)(*arguments(far))], [op.reference(*arguments(x))]) == ""

    ending = torch.ones(2, 8), 0.5
    for op, rows, arguments in (
        (batch_norm.normalise_backward_input, 5, lambda m: (m, m, *norm, *ending)),
        (pooled_norm.normalise_pool, 1, lambda m: (m[1:], *norm[:4], 2)),
        (
            pooled_norm.pooled_backward_input,
            4,
            lambda m: (m[:1], None, m[1:], *norm[:4], 2, *ending),
        ),
    ):
        emulator.run(op)(*arguments(far), found := far_apart(x)[-rows:])
        op.reference(*arguments(x), expected := x[-rows:].clone())
        assert difference([found], [expected]) == ""

    op, window = pool.pool_with_winners, (2, [1, 1], 1)
    found = emulator.run(op)(far[:, :, None, None], *window)
    assert difference(found, op.reference(x[:, :, None, None], *window)) == ""

    op, window, expected = convolution.tensor_core_convolution, [1, 5, 1, 1, 1, 0, 1], x.clone()
    op.reference(x, weights, window, 0, 1, ones, 1, None, 0, expected)
    emulator.run(op)(far, weights, window, 0, 1, ones, 1, None, 0, found := x.clone())
    assert difference([found], [expected]) == ""
    emulator.run(op)(x, weights, window, 0, 1, ones, 1, None, 0, far)
    assert difference([far], [expected]) == ""


def test_float32_is_rounded_to_tf32_and_not_cut_off(emulator):
    source, op = TensorMaker(ALL_TYPES), convolution.tensor_core_convolution
    x, weights, y = source.uniform(16, 512), source.uniform(8, 512), torch.empty(16, 8)
    emulator.run(op)(
        x, weights, list(SlidingWindow(4, 4, 1, 1, 1, 0, 1)), 0, 1, torch.zeros(8), 0, None, 0, y
    )
    # Cutting would shrink every sum by about 7e-4.
    assert 0 < (y / (x @ weights.T) - 1).abs().max() < 1e-4


def test_boxes_that_are_not_finite_harm_no_others(emulator):
    rows = TensorMaker(ALL_TYPES).uniform(1, 80, 7)
    rows[0, ::7, 2], rows[0, 1::9, 5], rows[0, 2::11, 4] = torch.inf, torch.nan, torch.nan
    rows[0, 3, 0], rows[0, 4, 6] = torch.nan, torch.inf
    found, expected = (
        emulator.run(nms.nms)(rows, 0.45, -1),
        nms.nms.reference(rows, 0.45, -1),
    )
    sound = rows[..., :4].isfinite().all(-1)  # the others are never reported
    assert torch.equal(found[sound], expected[sound])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: torch.zeros(16, 9)[:, 1:]}, "aligned packs"),
        ({1: torch.zeros(8, 16)}, "weights do not match"),
        ({2: [4, 3, 1, 1, 1, 0, 1]}, "pixels do not match"),
        ({2: [4, 4, 1, 0, 1, 0, 1]}, "out of range"),
        ({2: [4, 4, 5, 1, 1, 0, 1]}, "larger than the map"),
        ({3: 3}, "unknown tiling"),
        ({5: torch.zeros(7)}, "wrong shape"),
        ({7: torch.zeros(16, 8).half()}, "differ in type"),
    ],
)
def test_a_convolution_that_does_not_add_up_is_refused(change, message, emulator):
    x, weights, bias, y = torch.zeros(16, 8), torch.zeros(8, 8), torch.zeros(8), torch.zeros(16, 8)
    arguments = dict(enumerate([x, weights, [4, 4, 1, 1, 1, 0, 1], 0, 1, bias, 0, None, 0, y]))
    with pytest.raises(RuntimeError, match=message):
        emulator.run(convolution.tensor_core_convolution)(*(arguments | change).values())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("normalise_pool", {5: 3}, "even sides"),
        ("normalise_pool", {6: torch.zeros(2, 8)}, "wrong shape"),
        ("pool_with_winners", {3: 3}, "empty or too large"),
        ("pool_with_winners", {0: torch.zeros(2, 16, 6, 9)}, "not channels-last"),
        ("pool_gradient", {2: [9, 9]}, "do not match the window"),
    ],
)
def test_a_pool_that_does_not_add_up_is_refused(name, change, message, emulator):
    sample = small_samples(OPS[name], (torch.float32,))[0]
    with pytest.raises(RuntimeError, match=message):
        emulator.run(OPS[name])(*(dict(enumerate(sample.arguments)) | change).values())
