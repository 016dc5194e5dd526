"""How long a run should be. The figures are rules of thumb for the fast recipe, and not tuned."""

from __future__ import annotations

SMALL_SET, SMALL_BATCH = 5000, 16  # A small set learns sooner from more and smaller steps.

_FULL_EPOCHS_UP_TO = 2000  # Images. A larger set needs fewer passes.


def detector_length(images: int, batch: int, fine_tunes: bool) -> int:
    epochs, least = (100, 1000) if fine_tunes else (300, 2000)
    iterations = epochs * min(_FULL_EPOCHS_UP_TO / images, 1) ** (1 / 3) * images / batch
    return max(int(float(f"{iterations:.2g}")), least)


def classifier_length(images: int, batch: int) -> int:
    return max(100 * images // batch, 1000)


def darknets_length(classes: int, images: int) -> int:
    """Return the iterations that Darknet's README advises for its own recipe."""
    return max(2000 * classes, 6000, images)
