"""Says what to install when a library is missing, or does not load."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

from darknetpy.errors import DarknetError


def require(feature: str, *packages: str) -> None:
    """Refuse before any work if one is missing. Nothing is imported."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise DarknetError(
            f"{feature} needs {' and '.join(missing)}: run `pip install {' '.join(missing)}`"
        )


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Give the remedy if OpenCV's package needs a desktop's libraries, which servers lack."""
    try:
        yield
    except ImportError as error:
        library, found, _ = str(error).partition(": cannot open shared object file")
        if not found or "cv2" not in (error.name or ""):
            raise
        from importlib.metadata import distributions

        contrib = any(distributions(name="opencv-contrib-python"))
        package = "opencv-contrib-python" if contrib else "opencv-python"
        raise DarknetError(
            f"OpenCV does not load, since this machine has no {library}. Install its build for "
            f"servers: pip uninstall -y {package} && "
            f"pip install --force-reinstall --no-deps {package}-headless"
        ) from error
