from contextlib import ExitStack

import pytest
from training.live import LiveRun


@pytest.fixture
def start():
    """Starts training runs in the background, and leaves none behind."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(LiveRun(*arguments, **options))
