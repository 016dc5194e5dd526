"""Locks between processes, which the system frees when their holder is killed."""

from __future__ import annotations

import errno
import hashlib
import logging
import os
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock

logger = logging.getLogger(__name__)

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


def file_lock(path: Path) -> BaseFileLock:
    """A lock on `path`, not yet acquired. Its folder must exist.

    Some NFS and Lustre mounts have no `flock`. There the lock is kept in the temporary folder, and
    holds among this machine's processes only: a marker file would outlive a killed holder.
    """
    if has_flock(path.parent):
        return FileLock(path)
    logger.info("%s has no file locks, so other machines are not kept out of it.", path.parent)
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"darknetpy-{os.getuid()}-{digest}.lock"))


def has_flock(folder: Path) -> bool:
    """Whether files in this folder can be locked. Raises OSError if it cannot be written."""
    if os.name != "posix":  # where filelock has other means
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            return False
    return True
