"""A directory for work in progress, which does not pile up when the work is killed."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yields an empty directory on the file system of `target`. Other processes wait for it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.resolve().with_name(f"{target.name}.partial")
    lock = os.open(target.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)
    finally:
        os.close(lock)
