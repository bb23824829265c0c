"""The parts of the disk cache that hold compiled code and plans."""

import os
from functools import cache

from ..system.disk_cache import DIGEST_BYTES, Cache, key_of
from .dump import is_verifying

_PACKAGES_THAT_SHAPE_PLANS = ("schema", "kernels", "delegates", "interpreter")


@cache
def source_digest() -> str:
    """A digest of the source files that affect plans. Like Python's bytecode cache, it uses sizes and times."""
    root, files = os.path.dirname(os.path.dirname(__file__)), []
    folders = [os.path.join(root, package) for package in _PACKAGES_THAT_SHAPE_PLANS]
    for folder in filter(os.path.isdir, folders):  # the loop adds subfolders to this list
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                files.append(f"{entry.path} {entry.stat().st_size} {int(entry.stat().st_mtime)}")
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)
    # A frozen application has no source to tell its version by, so it shares nothing with other processes.
    return key_of(*sorted(files)) if files else os.urandom(DIGEST_BYTES).hex()


class _PlanCache(Cache):
    def _path(self, key: str) -> str:
        """Verified plans have their own keys, so that a plan stored without verifying cannot skip the verifier."""
        return super()._path(key_of(key, "verified") if is_verifying() else key)


KERNELS = Cache("code", most_bytes=64 * 2**20, shards=64)
PLANS = _PlanCache("plans", most_bytes=64 * 2**20, shards=8)
