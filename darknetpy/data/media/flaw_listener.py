"""The program behind `decoder_complaints`. It decodes each JPEG whose path comes on its input.

A path is a line in hexadecimal. When the decoder has had its say, a line with a NUL follows.
`children.py` cannot serve, since the words must stay in order with these marks.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

import cv2
import numpy as np


def _main() -> None:
    sys.stdout.buffer.write(b"\0\n")
    sys.stdout.flush()
    for line in sys.stdin:
        # The caller's own decoding reports the files that cannot be read at all.
        with suppress(OSError, cv2.error):
            path = bytes.fromhex(line)
            with open(path if os.path.isfile(path) else os.devnull, "rb") as file:
                if (start := file.read(3)) == b"\xff\xd8\xff":
                    content = np.frombuffer(start + file.read(), np.uint8)
                    cv2.imdecode(content, cv2.IMREAD_REDUCED_GRAYSCALE_8)
        sys.stdout.buffer.write(b"\0\n")
        sys.stdout.flush()


if __name__ == "__main__":
    _main()
