"""A script that makes a cgroup, and removes it with its processes when standard input closes.

Of all that a run makes, only its cgroup is visible outside its namespaces and outlives them. The
pipe closes however the run ends, a SIGKILL included.

Usage: janitor.py CGROUP
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path


def remove(cgroup: Path) -> None:
    deadline = time.monotonic() + 60
    while cgroup.exists() and time.monotonic() < deadline:
        with suppress(OSError):  # A cgroup is busy until its last process has ended.
            (cgroup / "cgroup.kill").write_text("1")
            for directory, _, _ in os.walk(cgroup, topdown=False):
                Path(directory).rmdir()
        time.sleep(0.05)


def main(cgroup: Path) -> None:
    # If an earlier run's janitor was itself killed, its empty cgroup is still there.
    for earlier in cgroup.parent.glob(f"{cgroup.stem}.*"):
        with suppress(OSError):  # Its own janitor may be removing it now.
            is_empty = "populated 0" in (earlier / "cgroup.events").read_text()
            if is_empty and (earlier == cgroup or not Path("/proc", earlier.suffix[1:]).exists()):
                remove(earlier)
    try:
        cgroup.mkdir()
    except OSError as error:
        sys.exit(f"cannot make the cgroup {cgroup}: {error.strerror}")
    try:
        print("ready", flush=True)
        sys.stdin.read()
    finally:
        remove(cgroup)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
