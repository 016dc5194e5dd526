"""Kernels for CPUs that the test machine may not be, under emulation and against plain torch.

NEON is cross-compiled and runs under qemu-user. For AVX-512 and VNNI, which qemu lacks, SIMDe
emulates each instruction in the same source. .ci/run installs these tools and runs this file.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from darknetpy.infer.rounding import round_to_nearest
from darknetpy.ops.activations import activate
from darknetpy.ops.runtime import native
from darknetpy.ops.support import FUSED_ACTIVATIONS
from darknetpy.paths import shipped

pytestmark = pytest.mark.slow

HERE, CPU = Path(__file__).parent, shipped("csrc") / "cpu"
DENSE, DEPTHWISE, POOL, GRADIENTS, INT8_TO_FLOATS, INT8_TO_BYTES = range(6)  # as in driver.cpp
ZERO = 17


def require(present, packages):
    if not present:
        (pytest.fail if os.environ.get("DARKNETPY_EMULATORS") else pytest.skip)(f"needs {packages}")


def build(folder, compiler, *flags, leave_out=()):
    sources = [
        HERE / "driver.cpp",
        CPU / "threads.cpp",
        CPU / "isa.cpp",
        CPU / "batch_norm.cpp",
        *CPU.glob("plan/**/*.cpp"),
    ]
    objects = []
    for source in (source for source in sources if source.name not in leave_out):
        objects.append(folder / f"{source.stem}.o")
        options = "-std=c++17", "-fopenmp-simd", "-fno-trapping-math", f"-I{CPU.parent}", *flags
        level = "-O3" if source.name == "neon.cpp" else "-O1"  # users get the first
        subprocess.run([compiler, level, *options, "-c", source, "-o", objects[-1]], check=True)
    subprocess.run([compiler, "-static", "-pthread", *objects, "-o", folder / "driver"], check=True)
    return folder / "driver"


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    tools = "aarch64-linux-gnu-g++", "qemu-aarch64"
    require(all(map(shutil.which, tools)), "g++-aarch64-linux-gnu and qemu-user")
    # The core of a Raspberry Pi 3, which has nothing newer than ARMv8.0.
    return [tools[1], "-cpu", "cortex-a53", build(tmp_path_factory.mktemp("arm"), tools[0])]


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    if native.INSTRUCTION_SETS[native.library().active_isa()] not in ("avx2", "avx512"):
        pytest.skip("the emulation itself needs AVX2")
    require(Path("/usr/include/simde/x86/avx512/dpwssd.h").exists(), "libsimde-dev")
    flags = "-mavx2", "-mfma", "-Wno-psabi", "-DDK_EMULATED_VECTORS", f"-I{HERE / 'emulated'}"
    folder = tmp_path_factory.mktemp("emulated")
    return build(folder, "g++", *flags, leave_out=("isa.cpp", "avx512.cpp"))


def run(command, header, *arrays):
    """Returns the results, and the names of the methods and kernels that made them."""
    data = b"".join(np.ascontiguousarray(x).tobytes() for x in (np.int32(header), *arrays))
    done = subprocess.run(command, input=data, capture_output=True, check=True, timeout=300)
    return np.frombuffer(done.stdout, np.float32), done.stderr.decode().splitlines()


def pixels(x):
    return x.detach().permute(1, 2, 0).contiguous()


def random(*shape):
    return torch.randn(shape, generator=torch.manual_seed(sum(shape)))


def assert_near(found, expected, tolerance=3e-5):
    expected = expected.detach().flatten().numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    ("channels", "filters", "sides", "size", "stride", "activation", "method"),
    [
        *((13, count, (7, 9), 1, 1, "leaky", "product") for count in (1, 2, 3, 4, 5, 14, 15, 16)),
        *((3, 21, (9, 11), 3, 2, activation, "direct") for activation in FUSED_ACTIVATIONS),
        (5, 4, (9, 9), 5, 1, "mish", "direct"),
        (32, 32, (45, 38), 3, 1, "leaky", "winograd, by tiles"),
        (64, 64, (60, 60), 3, 1, "leaky", "winograd, by tiles"),
        (32, 64, (101, 104), 3, 2, "linear", "winograd, by tiles"),
        (144, 80, (13, 13), 3, 1, "swish", "winograd, by filters"),
        *((n, n, (11, 17), k, s, "leaky", "depthwise") for n, k, s in ((8, 3, 1), (21, 3, 2))),
        *((n, n, (11, 17), k, s, "relu6", "depthwise") for n, k, s in ((35, 5, 1), (6, 5, 2))),
    ],
)
def test_neon_convolves(on_arm, channels, filters, sides, size, stride, activation, method):
    groups, planar = channels if method == "depthwise" else 1, channels == 3
    x, weight = random(channels, *sides), random(filters, channels // groups, size, size)
    bias, kind = random(filters), DEPTHWISE if groups > 1 else DENSE
    header = kind, channels, *sides, filters, size, stride, size // 2
    header += FUSED_ACTIVATIONS.index(activation), planar
    found, methods = run(on_arm, header, x if planar else pixels(x), weight, bias)
    expected = activate(F.conv2d(x, weight, bias, stride, size // 2, 1, groups), activation)
    assert methods == [method]
    assert_near(found, pixels(expected))


@pytest.mark.parametrize(("channels", "size", "stride"), [(3, 2, 2), (21, 5, 1)])
def test_neon_pools(on_arm, channels, size, stride):
    x, padding = random(channels, 10, 13), (size - 1) // 2
    found, _ = run(
        on_arm, (POOL, channels, 10, 13, channels, size, stride, padding, 0, 0), pixels(x)
    )
    assert_near(found, pixels(F.max_pool2d(x, size, stride, padding)), 0)


@pytest.mark.parametrize(("channels", "filters", "stride"), [(5, 11, 2), (32, 48, 1)])
def test_neon_gives_gradients(on_arm, channels, filters, stride):
    x, weight = random(channels, 24, 27), random(filters, channels, 3, 3)
    y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), None, stride, 1)
    incoming = random(*y.shape)
    of_x, of_weight = torch.autograd.grad(y, (x, weight), incoming)
    header = GRADIENTS, channels, 24, 27, filters, 3, stride, 1, 0, 0
    found, _ = run(on_arm, header, pixels(x), weight.detach(), pixels(incoming))
    assert_near(found[: x.numel()], pixels(of_x))
    assert_near(found[x.numel() :], of_weight)


@pytest.mark.parametrize("kind", [INT8_TO_FLOATS, INT8_TO_BYTES])
@pytest.mark.parametrize(
    ("kernels", "settings"),
    [("AVX-VNNI", ["VNNI=1"]), ("AVX-512", ["WIDE=1"]), ("AVX-512 VNNI", ["WIDE=1", "VNNI=1"])],
)
@pytest.mark.parametrize(
    ("channels", "filters", "sides", "size", "stride", "method"),
    [
        (3, 40, (13, 21), 3, 2, "int8 direct"),
        (53, 17, (9, 14), 3, 1, "int8 direct"),
        (72, 95, (11, 10), 1, 1, "int8 product"),
        (160, 168, (19, 20), 3, 1, "int8 winograd"),
    ],
)
def test_emulated_int8_is_exact(
    emulated, kernels, settings, kind, channels, filters, sides, size, stride, method
):
    x, planar = (random(channels, *sides) * 90 + 100).round(), channels == 3
    weight, _ = round_to_nearest(random(filters, channels, size, size).numpy())
    scale = 2.0**-9 if kind == INT8_TO_BYTES else 1  # a power of two leaves nothing to rounding
    header = kind, channels, *sides, filters, size, stride, size // 2, 0, planar
    arrays = weight, np.full(filters, scale, "f"), np.zeros(filters, "f")
    found, names = run(["env", *settings, emulated], header, x if planar else pixels(x), *arrays)
    levels = x.clamp(-ZERO, 255 - ZERO).double()
    expected = F.conv2d(levels, torch.from_numpy(weight).double(), None, stride, size // 2) * scale
    if kind == INT8_TO_BYTES:
        expected = (expected.round() + ZERO).clamp(0, 255)
    assert names == [kernels, method]
    assert_near(found, pixels(expected), 0)
