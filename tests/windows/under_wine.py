"""`make test-windows`: installs Windows' Python and this package under Wine, and tests there.

It needs x86-64 Debian with the package `wine64` (for its libraries), and micromamba. Everything
else goes into build/windows. Arguments replace the tests' selection.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("DARKNETPY_WINE_DIR", ROOT / "build/windows"))
PYTHON, WINE = FOLDER / "python", FOLDER / "wine"
PACKAGES = PYTHON / "Lib/site-packages"
TOOLS = Path(sys.executable).parent
PORTABLE_TESTS = (
    "tests/windows",
    "tests/layers/test_recorded_layers.py",
    "tests/reference/test_recorded_losses.py",
    "tests/ops/test_host_kernels.py",
    "tests/cuda/test_selftest.py::test_cpu_kernel_equals_its_reference",
)


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


def unpack_wine():
    """Unpack Debian 13's Wine 10 with its libc. Wine 8 lacks file calls that pip's clang makes."""
    apt = FOLDER / "apt"
    for name in "lists/partial", "cache":
        (apt / name).mkdir(parents=True, exist_ok=True)
    asking = "apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Label: Debian"
    mirror = run(*asking, capture_output=True, text=True).stdout.split()[0]
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} trixie main\n")
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
    }
    options = [f"-oDir::{key}={apt / name}" for key, name in (places | {"Cache": "cache"}).items()]
    run("apt-get", "-qq", *options, "update")
    run(
        "apt-get",
        "-qq",
        *options,
        "download",
        "wine64",
        "libwine",
        "libc6",
        "libz-mingw-w64",
        cwd=apt,
    )
    for package in apt.glob("*.deb"):
        run("dpkg", "-x", package, WINE)
    libraries, programs = WINE / "usr/lib/x86_64-linux-gnu", WINE / "usr/lib/wine"
    # Wine loads a DLL from its own folder only if it has this mark, which installing would add.
    zlib = bytearray((WINE / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (libraries / "wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    for name in "wine64", "wineserver64":
        own_libc = "--set-interpreter", libraries / "ld-linux-x86-64.so.2", "--set-rpath", libraries
        run(TOOLS / "patchelf", *own_libc, "--force-rpath", programs / name)
    shutil.copy(programs / "wineserver64", programs / "wineserver")
    wine("wineboot", "--init", WINEDLLOVERRIDES="mscoree,mshtml=")


def wine(*command, **variables):
    """Output goes through a pipe, since Windows' Python cannot use a Linux file as its stream."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment |= {
        "WINEPREFIX": str(FOLDER / "prefix"),
        "WINESERVER": str(WINE / "usr/lib/wine/wineserver64"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # Wine's own lacks what NumPy calls
        "WINEPATH": ";".join(on_drive_z(PYTHON / part) for part in ("", "Library/bin", "Scripts")),
        "KMP_AFFINITY": "disabled",  # Wine lacks the NUMA calls of torch's OpenMP
        "OMP_NUM_THREADS": "1",
    }
    words = list(map(str, [WINE / "usr/lib/wine/wine64", *command]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment | variables, cwd=ROOT, **pipes) as process:
        # Wine's services inherit the pipes and outlive the program, so nobody waits for their end.
        for pipe in process.stdout, process.stderr:
            subprocess.Popen(["cat"], stdin=pipe)
        if process.wait():
            sys.exit(process.returncode)


def install_python():
    """Large wheels are unpacked from outside, which takes a fraction of pip's time under Wine."""
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        PYTHON,
        "-c",
        "conda-forge",
        "--platform=win-64",
        "python=3.11",
    )
    wine(PYTHON / "python.exe", "-m", "ensurepip")
    platform = "--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11"
    large = (
        "torch",
        "ziglang",
        "numpy",
        "opencv-python-headless",
        "av",
        "onnx",
        "onnxruntime",
        "matplotlib",
    )
    for_tests = "pytest", "hypothesis", "aiohttp"
    run(
        TOOLS / "uv",
        "pip",
        "install",
        "-q",
        "--native-tls",
        *platform,
        "--target",
        PACKAGES,
        *large,
        *for_tests,
    )
    # Wine refuses the lock that zig takes on its cache, so there zig calls a function that does
    # nothing instead. It is used by one build at a time anyway.
    zig = PACKAGES / "ziglang/zig.exe"
    program = zig.read_bytes().replace(b"NtLockFile\0\0", b"NtTestAlert\0")
    zig.unlink()  # it is a hard link into uv's cache
    zig.write_bytes(program.replace(b"NtUnlockFile\0", b"NtTestAlert\0\0"))


def main():
    if not (ready := FOLDER / "ready").exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        unpack_wine()
        install_python()
        ready.touch()
    clone = FOLDER / "clone"
    shutil.rmtree(clone, ignore_errors=True)
    run("git", "clone", "-q", ROOT, clone)
    wine(PYTHON / "python.exe", "-m", "pip", "install", "-q", "--no-compile", on_drive_z(clone))
    wine(
        PYTHON / "python.exe",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        *(sys.argv[1:] or PORTABLE_TESTS),
    )


if __name__ == "__main__":
    main()
