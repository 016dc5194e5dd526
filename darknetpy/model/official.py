"""Darknet's published COCO models, which are downloaded into the cache by name."""

from __future__ import annotations

import logging
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import make_folder
from darknetpy.formats.files import StrPath
from darknetpy.formats.model_record import ModelRecord, file_sha256
from darknetpy.model.coco_classes import COCO_NAMES
from darknetpy.paths import cache_folder, shipped

_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download"
_HANK_AI = "https://github.com/hank-ai/darknet/releases/download/v2.0"
_PJREDDIE = "https://pjreddie.com/media/files"
_TIMEOUT = 20  # seconds of silence from a server


class OfficialWeights(NamedTuple):
    size: int  # in bytes
    sha256: str
    folders: tuple[str, ...]  # each has NAME.weights


# By the name of the shipped cfg.
OFFICIAL = {
    "yolov2-tiny": OfficialWeights(
        44_948_600,
        "16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f",
        (_PJREDDIE, _HANK_AI),
    ),
    "yolov3": OfficialWeights(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (_PJREDDIE, _HANK_AI),
    ),
    "yolov3-tiny": OfficialWeights(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        (_PJREDDIE, _HANK_AI),
    ),
    "yolov4": OfficialWeights(
        257_717_640,
        "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
        (f"{_ALEXEYAB}/darknet_yolo_v3_optimal", f"{_ALEXEYAB}/yolov4", _HANK_AI),
    ),
    "yolov4-tiny": OfficialWeights(
        24_251_276,
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        (f"{_ALEXEYAB}/darknet_yolo_v4_pre", f"{_ALEXEYAB}/yolov4", _HANK_AI),
    ),
    "yolov7-tiny": OfficialWeights(
        24_967_560,
        "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
        (f"{_ALEXEYAB}/yolov4", _HANK_AI),
    ),
}


def is_official(word: StrPath) -> bool:
    """Return whether the word names official weights. A file of that name comes first."""
    return os.fspath(word) in OFFICIAL and not os.path.isfile(word)


def official_record(name: str) -> ModelRecord:
    return ModelRecord((shipped("cfg") / f"{name}.cfg").read_text("utf-8"), names=COCO_NAMES)


def official_name_of(path: StrPath) -> str | None:
    """Return the name of the official weights that this file is a copy of, if any."""
    size = os.path.getsize(path)
    alike = (name for name, weights in OFFICIAL.items() if weights.size == size)
    return next((name for name in alike if OFFICIAL[name].sha256 == file_sha256(path)), None)


def fetch_official(name: StrPath) -> Path:
    """Return the path of these weights in the cache, after downloading them if need be."""
    weights = OFFICIAL[os.fspath(name)]
    path = cache_folder() / "weights" / f"{name}.weights"
    if path.is_file() and file_sha256(path) == weights.sha256:
        return path
    make_folder(path.parent, "Set DARKNETPY_CACHE to a writable folder.")
    mirror = os.environ.get("DARKNETPY_WEIGHTS_URL", "").strip()
    faults = []
    for folder in [mirror.rstrip("/")] if mirror else weights.folders:
        url = f"{folder}/{path.name}"
        shown = re.sub("//[^/]*@", "//", url)  # without a mirror's password
        # Not logged: it belongs to the progress bar, and must come before the wait.
        print(f"Downloading {shown} ({weights.size / 1e6:.0f} MB)", file=sys.stderr, flush=True)
        if not (fault := _download(url, weights, path)):
            path.chmod(0o644)  # pooch's is private, and an image may be built by another user
            return path
        faults.append(f"  {shown}: {fault}")
    damaged = f" The file there now is not {name}: its hash differs." if path.is_file() else ""
    raise DarknetError(
        "\n".join([f"the weights of {name} could not be downloaded:", *faults])
        + f"\nDownload them elsewhere and save them as {path}, or set DARKNETPY_WEIGHTS_URL to "
        f"the URL of a folder that has them.{damaged}"
    )


def _download(url: str, weights: OfficialWeights, path: Path) -> str | None:
    """Return why it failed, or None. Only a file with the right hash is kept."""
    import pooch
    import requests
    from tqdm import tqdm

    pooch.get_logger().setLevel(logging.WARNING)
    with tqdm(total=weights.size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT)
        try:
            pooch.retrieve(url, weights.sha256, path.name, path.parent, downloader=downloader)
        except requests.HTTPError as error:
            return f"the server answered {getattr(error.response, 'status_code', 'with an error')}"
        except requests.exceptions.SSLError:
            return "the server's certificate was not accepted"
        except (requests.ConnectionError, requests.Timeout):
            return "no connection"
        except requests.RequestException as error:  # whose text may hold the password
            is_address = isinstance(error, ValueError)
            return "this is no http or https address" if is_address else "the download broke off"
        except ValueError:
            return "the server sent another file: its hash differs"
    return None
