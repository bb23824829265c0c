"""A lock on an open file. The system lets go of it when the process ends, however that happens."""

import sys
from typing import BinaryIO

_FAR_PAST_THE_END = 2**40  # on Windows, locked bytes cannot be read by other programs


def try_lock(file: BinaryIO) -> bool:
    """False if another holds the lock. Raises OSError if the file system has no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(_FAR_PAST_THE_END)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
