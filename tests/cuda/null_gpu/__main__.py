"""Runs a command on the null GPU: `python -m tests.cuda.null_gpu COMMAND [ARGUMENT ...]`."""

import os
import sys

from . import environment, prepare, why_unavailable

if reason := why_unavailable() or (__doc__ if len(sys.argv) < 2 else ""):
    sys.exit(reason)
prepare()
os.execvpe(sys.argv[1], sys.argv[1:], environment())
