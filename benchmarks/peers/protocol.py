"""What the runner and a peer say to each other. clientgo/ has the same in Go.

A peer gets its task as its argument. It prints `synced` when it has handled the list, upon which
the server starts the events, and prints its outcome when it has handled the last of them.
"""

import json
import sys
import time
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Task:
    mode: str = "watch"
    """`watch`; `latency`, which adds a worker; `stall`, which adds a ticker; or `queue` alone."""
    server: str = ""
    kubeconfig: str = ""
    plural: str = "pods"
    listed: int = 0
    events: int = 0
    handlers: int = 1
    read_spec: bool = False
    read_all: bool = False
    defaults: bool = False
    """Whether pyinformer runs on plain asyncio, with no change to Python's garbage collector."""
    large_chunks: bool = False
    """Whether the server sends HTTP chunks of 64 KiB, and not one for each event."""
    protobuf: bool = False
    streaming: bool = True


@dataclass
class Outcome:
    # What the runner checks.
    seen: int = 0
    matched: int = 0
    """The handler calls in which the fields that are read had a certain value."""
    queued: int = 0
    stored: int = 0
    indexed: int = 0
    checksum: int = 0
    # What it reports. Times are seconds.
    sync_cpu: float = 0
    cpu: float = 0
    wall: float = 0
    peak_rss: int = 0
    longest_stall: float = 0
    worked_at: list[float] = field(default_factory=list)


def read_task() -> Task:
    return Task(**json.loads(sys.argv[1]))


def checksum(store: Iterable[tuple[str, str]]) -> int:
    """Of each stored object's key and resource version."""
    return sum(zlib.crc32(f"{key} {version}".encode()) for key, version in store)


class Stopwatch:
    """CPU time is that of the whole process: every thread, user and system."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def synced(self) -> None:
        self._outcome.sync_cpu = time.process_time() - self._cpu
        self._cpu, self._wall = time.process_time(), time.perf_counter()
        print("synced", flush=True)

    def finished(self) -> None:
        self._outcome.cpu = time.process_time() - self._cpu
        self._outcome.wall = time.perf_counter() - self._wall
        # Unlike getrusage's figure, this one does not begin at the parent's size.
        status = Path("/proc/self/status").read_text()
        self._outcome.peak_rss = int(status.partition("VmHWM:")[2].split()[0]) * 1024


def report(outcome: Outcome) -> None:
    print(json.dumps(asdict(outcome)), flush=True)
