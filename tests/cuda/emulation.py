"""Builds the CUDA sources and their bindings for the CPU, under a sanitizer, and calls them."""

import os
import platform
import shutil
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from darknetpy.ops.runtime.recipes import HOST_FLAGS
from support import ROOT

CSRC = ROOT / "csrc"
EMULATOR = Path(__file__).with_name("emulator")
TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.uint8)
SANITIZERS = {
    "address": [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        # g++ 12 leaves such marks behind when a function returns, and trips over them later.
        "-fno-sanitize-address-use-after-scope",
    ],
    "thread": ["-fsanitize=thread"],
}
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    "TSAN_OPTIONS": "halt_on_error=1",
}

CAN_EMULATE = (platform.system(), platform.machine()) == ("Linux", "x86_64") and shutil.which("g++")


class Caught(Exception):
    """The emulator or its sanitizer stopped the program, with this report."""


class Build:
    def __init__(self, sanitizer, folder):
        self.sanitizer, self.folder = sanitizer, folder
        sources = [
            *sorted(CSRC.glob("cuda/*.cu")),
            CSRC / "bind/ops/tensor_ops.cpp",
            *CSRC.glob("bind/cuda/*.cpp"),
            *EMULATOR.glob("*.cpp"),
        ]
        self.objects = {source.stem: folder / f"{source.stem}.o" for source in sources}
        self.program = folder / "emulator"
        if not self.program.exists():
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda source: self._compile(source, folder), sources))
            self._link(self.objects, folder)

    def with_bug(self, file, right, wrong):
        """The program, built with one piece of one .cu file replaced."""
        text = (CSRC / "cuda" / file).read_text()
        assert text.count(right) == 1
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / file).write_text(text.replace(right, wrong))
        changed = self._compile(folder / file, folder)
        return self._link(self.objects | {changed.stem: changed}, folder)

    def _compile(self, source, folder):
        checks = SANITIZERS[self.sanitizer]
        level = "-O1" if source.suffix == ".cu" else "-O0"
        if source.parent == EMULATOR:
            checks, level = [f"-DWITH_{self.sanitizer[0].upper()}SAN"], "-O1"
        target = folder / f"{source.stem}.o"
        flags = [level, "-g1", "-mf16c", "-fno-strict-aliasing", "-DUSE_CUDA", *checks]
        includes = [f"-I{EMULATOR}", f"-I{CSRC}"]
        _run("g++", "-std=c++17", *flags, *includes, "-c", "-x", "c++", source, "-o", target)
        return target

    def _link(self, objects, folder):
        _run("g++", *SANITIZERS[self.sanitizer], *objects.values(), "-o", folder / "emulator")
        return folder / "emulator"


def load_into_torch(folder, *sources):
    """Emulated kernels as CPU kernels of this process, with no sanitizer."""
    home, library = Path(torch.__file__).parent, folder / "emulated.so"
    includes = [f"-I{path}" for path in (home / "include", EMULATOR, CSRC)]
    files = [EMULATOR / "scheduler.cpp", *(CSRC / source for source in sources)]
    flags = ["-std=c++20", "-shared", "-fPIC", "-mf16c", *HOST_FLAGS, "-O0", *includes]
    _run("g++", *flags, "-x", "c++", *files, f"-L{home / 'lib'}", "-ltorch_cpu", "-o", library)
    torch.ops.load_library(str(library))


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Emulator:
    """A running program. Calls take CPU tensors and behave like the CUDA library's."""

    def __init__(self, program):
        self.program, self.backwards, self.process = program, False, None
        self.calls = []

    def run(self, op):
        """`op` with the emulated kernel in the place of its native one."""

        def call(*arguments):
            results = op.allocate(*arguments)
            unset = [results] if isinstance(results, torch.Tensor) else list(results or ())
            marked = [one.fill_(torch.nan if one.is_floating_point() else 255) for one in unset]
            self._call(op, arguments, marked)
            return results

        return call

    def close(self):
        if self.process:
            self.process.communicate()
            self.log.close()
            self.process = None

    def _start(self):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        # Older sanitizers cannot cope with the widest address randomisation.
        fixed = ["setarch", "-R"]
        allowed = shutil.which("setarch") and not subprocess.run([*fixed, "true"]).returncode
        self.process = subprocess.Popen(
            [*(fixed if allowed else []), self.program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | OPTIONS,
        )

    def _call(self, op, arguments, results):
        if not self.process:
            self._start()
        self.calls.append(op.name)
        formal = op.overload._schema.arguments
        kinds = [str(argument.type) for argument in formal] + ["Tensor"] * len(results)
        written = [
            value for value, known in zip(arguments, formal, strict=True) if known.alias_info
        ] + results
        tensors = []
        message = _integers(len(op.name)) + op.name.encode() + _integers(self.backwards)
        for kind, value in zip(kinds, [*arguments, *results], strict=True):
            message += _encode(kind, value, tensors)
        self.process.stdin.write(message)
        self.process.stdin.flush()
        refusal = self.process.stdout.readline().decode().strip()
        after = [self.process.stdout.read(tensor.nbytes) for tensor in tensors]
        if self.process.stdout.readline() != b"end\n":
            self.process.wait()
            self.log.seek(0)
            report = self.log.read().decode(errors="replace")
            self.close()
            raise Caught(report)
        if refusal:
            raise RuntimeError(refusal)
        changed = [
            (tensor, data)
            for tensor, data in zip(tensors, after, strict=True)
            if data != _bytes(tensor)
        ]
        for tensor, data in changed:
            assert any(_place(tensor) == _place(other) for other in written), "an input was changed"
            values = torch.frombuffer(bytearray(data), dtype=tensor.dtype)
            tensor.data.copy_(values.view(tensor.shape))


def _integers(*values):
    return struct.pack(f"{len(values)}q", *values)


def _bytes(tensor):
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return dense.view(torch.uint8).numpy().tobytes()


def _place(tensor):
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _encode(kind, value, tensors):
    if kind == "int":
        return _integers(value)
    if kind == "float":
        return struct.pack("d", value)
    if kind == "List[int]":
        return _integers(len(value), *value)
    if kind == "List[float]":
        return _integers(len(value)) + struct.pack(f"{len(value)}d", *value)
    if kind == "Optional[Tensor]":
        return _integers(0) if value is None else _integers(1) + _encode("Tensor", value, tensors)
    assert kind == "Tensor"
    places = [_place(tensor) for tensor in tensors]
    if _place(value) in places:
        return _integers(places.index(_place(value)))
    tensors.append(value)
    layout = (value.dim(), *value.shape, value.dim(), *value.stride(), value.data_ptr() % 16)
    return _integers(-1, TYPES.index(value.dtype), *layout) + _bytes(value)
