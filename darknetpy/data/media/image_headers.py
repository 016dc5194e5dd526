"""What an image file's header tells, without decoding it. Pillow reads it."""

from __future__ import annotations

import io
from typing import BinaryIO, NamedTuple

from PIL import Image, ImageFile, JpegImagePlugin

JPEG_START = b"\xff\xd8\xff"
_PNG_START = b"\x89PNG\r\n\x1a\n"
_ORIENTATION_TAG = 0x112


class Header(NamedTuple):
    format: str  # Pillow's name for it, such as "JPEG"
    pixels: int
    size: tuple[int, int] | None = None  # as stored; None for a huge image of a rare format
    exif: bytes = b""
    end: int = 0  # where a JPEG's picture data begin

    @property
    def orientation(self) -> int:
        """The EXIF tag that says how a JPEG or PNG is stored: 1 is upright, as is having none."""
        if not self.exif or self.format not in ("JPEG", "PNG"):
            return 1
        try:
            tags = Image.Exif()
            tags.load(self.exif)
            tag = tags.get(_ORIENTATION_TAG)
        except Exception:  # OpenCV, too, takes a damaged tag for none.
            return 1
        return tag if isinstance(tag, int) and 2 <= tag <= 8 else 1


class _Jpeg(JpegImagePlugin.JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Nothing needs it, and it would import Pillow's TIFF reader and parse every tag."""


def read_header(file: BinaryIO, formats: tuple[str, ...] | None = None) -> Header | None:
    """Return None if Pillow does not know the format, or finds the header damaged.

    `formats` limits those that are tried beside JPEG and PNG.
    """
    try:
        image = _open(file, formats)
    except Image.DecompressionBombError as error:
        # Pillow's own limit is below ours, and its message is the only place that has the count.
        return Header("", int(str(error).partition("(")[2].split()[0]))
    except Exception:  # Its readers raise many kinds.
        return None
    pixels, exif = image.width * image.height, image.info.get("exif", b"")
    return Header(image.format or "", pixels, image.size, exif, file.tell())


def _open(file: BinaryIO, formats: tuple[str, ...] | None) -> ImageFile.ImageFile:
    """The two usual formats skip `Image.open`, which would warn of a large photo as of a bomb."""
    file.seek(0)
    start = file.read(len(_PNG_START))
    file.seek(0)
    if start.startswith(JPEG_START):
        return _Jpeg(file)
    if start == _PNG_START:
        from PIL.PngImagePlugin import PngImageFile  # which one JPEG from the shell need not load

        return PngImageFile(file)
    return Image.open(file, formats=formats)


def exif_orientation(content: bytes) -> int:
    header = read_header(io.BytesIO(content))
    return header.orientation if header else 1
