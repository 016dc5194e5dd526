"""What an image file's first and last bytes tell, without decoding it.

Pillow reads the headers of the rarer formats. JPEG and PNG are read here: importing Pillow takes
30 ms, which one photo from the shell would pay, and it takes 36 us a JPEG against 6. It also
refuses images below our limit on pixels, and does not tell where a JPEG's picture data begin.
"""

from __future__ import annotations

import io
import struct
from typing import BinaryIO, NamedTuple

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, refuse_foreign
from darknetpy.formats.limits import MAX_IMAGE_PIXELS

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SCAN_MARKER = 0xDA
_MOST_SEGMENTS = 100_000
_ORIENTATION_TAG = 0x112


class Header(NamedTuple):
    """`ends_well` is false where only decoding can tell whether the file is whole."""

    ends_well: bool
    jpeg_scan: int | None = None  # Where a JPEG's picture data begin.
    jpeg_short_side: int = 0


def read_header(file: BinaryIO, size: int, path: StrPath) -> Header:
    """Refuse an image that is empty, of another kind or past the limit on pixels."""
    head = file.read(32)
    if not head:
        raise DarknetError("the image file is empty. Copy it again.", path)
    if head.startswith(JPEG_START):
        scan, short_side = _walk_jpeg(file, path)
        return Header(_ends_with(file, size, JPEG_END), scan, short_side)
    if head.startswith(_PNG_START) and len(head) == 32:
        width, height = struct.unpack_from(">II", head, 16)
        _check_pixels(width, height, path)
        return Header(_ends_with(file, size, _PNG_END))
    refuse_foreign(head, path, "image")
    return Header(_other_format_is_whole(file, head, size, path))


def _ends_with(file: BinaryIO, size: int, ending: bytes) -> bool:
    file.seek(max(0, size - len(ending)))
    return file.read() == ending


def _check_pixels(width: int, height: int, path: StrPath) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise DarknetError(
            f"the image is too large: {width * height:,} pixels, and the limit is "
            f"{MAX_IMAGE_PIXELS:,}. Scale it down or cut it into tiles.",
            path,
        )


def _walk_jpeg(file: BinaryIO, path: StrPath) -> tuple[int, int]:
    """Return where the picture's data begin, and its shorter side.

    It follows the segments, so that a thumbnail's markers are not taken for the picture's.
    """
    position, short_side = 2, 0
    for _ in range(_MOST_SEGMENTS):
        file.seek(position)
        segment = file.read(9)
        if len(segment) < 9:
            break
        lead, marker, length, _, height, width = struct.unpack(">BBHBHH", segment)
        if lead != 0xFF or marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD8:
            position += 1  # Padding, which decoders pass over.
            continue
        if marker == _SCAN_MARKER:
            return position, short_side
        if marker in _FRAME_MARKERS:
            _check_pixels(width, height, path)
            short_side = min(width, height)
        position += 2 + length
    raise DarknetError("the image is truncated or damaged in its header. Copy it again.", path)


def _other_format_is_whole(file: BinaryIO, head: bytes, size: int, path: StrPath) -> bool:
    from PIL import Image  # Only the rarer formats pay for this import.

    file.seek(0)
    try:
        width, height = Image.open(file).size
    except Image.DecompressionBombError as error:
        # Pillow's own limit is below ours, and its message is the only place that has the count.
        width, height = int(str(error).partition("(")[2].split()[0]), 1
    except Exception:  # Its readers raise many kinds, and OpenCV may know a format that it doesn't.
        return False
    _check_pixels(width, height, path)
    if head.startswith(b"RIFF"):
        return int.from_bytes(head[4:8], "little") + 8 <= size
    if head.startswith(b"BM"):
        return int.from_bytes(head[2:6], "little") == size
    return head.startswith((b"II", b"MM"))  # A TIFF's directory, just read, usually comes last.


def exif_orientation(content: bytes) -> int:
    """The tag that says how a picture is stored: 1 is upright, and so is having none."""
    if content.find(b"Exif\0\0" if content.startswith(JPEG_START) else b"eXIf", 0, 65536) < 0:
        return 1
    from PIL import Image

    try:
        orientation = Image.open(io.BytesIO(content)).getexif().get(_ORIENTATION_TAG)
    except Exception:  # OpenCV, too, takes a damaged tag for none.
        return 1
    return orientation if orientation in range(2, 9) and isinstance(orientation, int) else 1
