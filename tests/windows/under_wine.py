"""`make test-windows`: installs Windows' Python and this package under Wine, and tests there.

It needs x86-64 Debian with the package `wine64` (for its libraries), and micromamba. Everything
else goes into build/windows. Arguments replace the tests in portable.txt.
"""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("DARKNETPY_WINE_DIR", ROOT / "build/windows"))
PYTHON, WINE, OBJECTS, READY = (FOLDER / name for name in ("python", "wine", "objects", "ready"))
PACKAGES = PYTHON / "Lib/site-packages"
TOOLS = Path(sys.executable).parent
LARGE_WHEELS = "torch ziglang numpy opencv-python av onnx onnxruntime matplotlib"
# Wine's versions of these lack what NumPy calls, and have another mutex than Gloo was built for.
MICROSOFTS_OWN = "ucrtbase,msvcp140,msvcp140_atomic_wait,vcruntime140,vcruntime140_1"
FOR_TESTS = "pytest hypothesis aiohttp"
# Wine cannot name an open file whose path has over 260 letters.
LONG_NAMES = """
import ntpath
def final_name(path, ask=ntpath._getfinalpathname):
    try:
        return ask(path)
    except OSError as error:
        if error.winerror != 234:
            raise
        return path
ntpath._getfinalpathname = final_name
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


def download_wine():
    """Return Debian 13's Wine 10 with its libc. Wine 8 lacks file calls that pip's clang makes."""
    apt = FOLDER / "apt"
    for name in "lists/partial", "cache":
        (apt / name).mkdir(parents=True, exist_ok=True)
    asking = "apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Label: Debian"
    mirror = run(*asking, capture_output=True, text=True).stdout.split()[0]
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} trixie main\n")
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none"}
    places |= {"State::Lists": "lists", "Cache": "cache"}
    get = ["apt-get", "-qq", *(f"-oDir::{key}={apt / name}" for key, name in places.items())]
    run(*get, "update")
    run(*get, "download", "wine64", "libwine", "libc6", "libz-mingw-w64", cwd=apt)
    return apt.glob("*.deb")


def unpack_wine():
    for package in download_wine():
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


def wine(*command, cwd=ROOT, **variables):
    """Output goes through a pipe, since Windows' Python cannot use a Linux file as its stream."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment |= {
        "WINEPREFIX": str(FOLDER / "prefix"),
        "WINESERVER": str(WINE / "usr/lib/wine/wineserver64"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree,mshtml,winedbg.exe=;{MICROSOFTS_OWN}=n,b",
        "WINEPATH": ";".join(on_drive_z(PYTHON / part) for part in ("", "Library/bin", "Scripts")),
        "KMP_AFFINITY": "disabled",  # Wine lacks the NUMA calls of torch's OpenMP
        "OMP_NUM_THREADS": "1",
        "DARKNETPY_BUILD_DIR": on_drive_z(OBJECTS),
    }
    words = list(map(str, [WINE / "usr/lib/wine/wine64", *command]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment | variables, cwd=cwd, **pipes) as process:
        # Wine's services inherit the pipes and outlive the program, so nobody waits for their end.
        for pipe in process.stdout, process.stderr:
            subprocess.Popen(["cat"], stdin=pipe)
        if status := process.wait():
            sys.exit(f"Under Wine, {' '.join(words[1:])} ended with status {status}.")


def python(*words, **options):
    wine(PYTHON / "python.exe", *words, **options)


def install_python():
    """Large wheels are unpacked from outside, which takes a fraction of pip's time under Wine."""
    create = "micromamba", "create", "-qy", "-p", PYTHON, "-c", "conda-forge", "--platform=win-64"
    run(*create, "python=3.11")
    python("-m", "ensurepip", cwd=FOLDER)
    platform = "--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11"
    wheels = f"{LARGE_WHEELS} {FOR_TESTS}".split()
    run(TOOLS / "uv", "pip", "install", "-q", *platform, "--target", PACKAGES, *wheels)
    (PACKAGES / "sitecustomize.py").write_text(LONG_NAMES)
    zig = PACKAGES / "ziglang/zig.exe"
    # Wine refuses the lock that zig takes on its cache, so there zig calls a function that does
    # nothing instead. It is used by one build at a time anyway.
    program = zig.read_bytes().replace(b"NtLockFile\0\0", b"NtTestAlert\0")
    zig.unlink()  # it is a hard link into uv's cache
    zig.write_bytes(page_aligned(program.replace(b"NtUnlockFile\0", b"NtTestAlert\0\0")))
    # Asked whether a file is in zig's folder, Wine looks in the working folder.
    for library in "darknetpy_cpu", "darknetpy_ops":
        (OBJECTS / library).mkdir(parents=True)
        (OBJECTS / library / "libc").symlink_to(zig.parent / "lib/libc")


def page_aligned(program):
    """Return a Windows program laid out as it is in memory, so that Wine can map it.

    Otherwise Wine copies all of zig's 190 MB at each start, and a first build starts it 600 times.
    """
    (header,) = struct.unpack_from("<I", program, 60)
    sections, optional_size = struct.unpack_from("<H12xH", program, header + 6)
    optional = header + 24
    image_size, headers_size, flags = struct.unpack_from("<II6xH", program, optional + 56)
    image = bytearray(program[:headers_size].ljust(image_size, b"\0"))
    struct.pack_into("<H", image, optional + 70, flags & ~0x60)  # no random address to relocate to
    for number in range(sections):
        entry = optional + optional_size + 40 * number
        address, size, offset = struct.unpack_from("<III", program, entry + 12)
        image[address : address + size] = program[offset : offset + size]
        struct.pack_into("<I", image, entry + 20, address)
    return image


def build_kernels():
    """Wine now and then refuses to open a file, and a first build opens a great many."""
    for _ in range(2):
        with suppress(SystemExit):
            return python("-m", "darknetpy", "selftest", cwd=FOLDER)
    return python("-m", "darknetpy", "selftest", cwd=FOLDER)


def main():
    if not READY.exists():
        shutil.rmtree(FOLDER, ignore_errors=True)
        unpack_wine()
        install_python()
        READY.touch()
    with tempfile.TemporaryDirectory() as folder:
        run("git", "clone", "-q", ROOT, clone := Path(folder, "darknetpy"))
        # Wine has no git, so this is the clone that pip would make of a git URL.
        python("-m", "pip", "install", "-q", "--no-compile", on_drive_z(clone), cwd=FOLDER)
        build_kernels()
        # Without the sources beside them, the tests import the installed package.
        for folder in "darknetpy", "darknetpy_torch.egg-info":
            shutil.rmtree(clone / folder)
        python("-m", "pytest", *(sys.argv[1:] or ["@tests/windows/portable.txt"]), cwd=clone)


if __name__ == "__main__":
    main()
