"""Recordings multiplied to any size, and what a peer must end up with."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, overload

from benchmarks.peers.protocol import Outcome, Task, checksum
from pyinformer.api import ResourceType
from pyinformer.testing.replay.recording import read_recording

RECORDINGS = Path(__file__).parent / "recordings"
_FILES = {
    "pods": "rollouts",
    "nodes": "heartbeats",
    "leases": "heartbeats",
    "databases": "custom-resource",
}
# Marks of a fixed length, so that filling them in keeps protobuf's length prefixes true.
_COPY, _VERSION = "QQQQQ", "VVVVVVVVV"
# The versions of listed objects, of the list and its events, and of relisted objects.
LISTED, WATCHED, RELISTED = 100_000_000, 200_000_000, 300_000_000

_MATCHES: dict[str, Callable[[Any], bool]] = {
    "pods": lambda pod: pod["status"]["phase"] == "Running",
    "nodes": lambda node: node["status"]["nodeInfo"]["operatingSystem"] == "linux",
    "leases": lambda lease: bool(lease["spec"].get("holderIdentity")),
    "databases": lambda database: database.get("status", {}).get("phase") == "Ready",
}


@dataclass(frozen=True)
class Template:
    """A recorded object, marked where its copies differ."""

    type: str
    json: bytes
    key: str
    work_key: str
    matches: bool
    scheduled: bool


def _template(plural: str, type: str, recorded: bytes) -> Template:
    obj = json.loads(recorded)
    meta = obj["metadata"]
    for named in meta, *meta.get("ownerReferences", ()):
        named["name"] += f"-{_COPY}"
        named["uid"] = named["uid"][: -len(_COPY)] + _COPY
    meta["resourceVersion"] = _VERSION
    if "namespace" in meta:
        meta["namespace"] += f"-{_COPY}"
    prefix = f"{meta['namespace']}/" if "namespace" in meta else ""
    owners = (ref["name"] for ref in meta.get("ownerReferences", ()) if ref.get("controller"))
    return Template(
        type,
        json.dumps(obj, separators=(",", ":")).encode(),
        prefix + meta["name"],
        prefix + next(owners, meta["name"]),
        _MATCHES[plural](obj),
        bool(obj["spec"].get("nodeName")),
    )


@cache
def recorded(plural: str) -> tuple[ResourceType, list[Template], list[Template]]:
    """A kind, its listed objects and its events."""
    recording = read_recording(RECORDINGS / f"{_FILES[plural]}.jsonl.gz")
    kind = next(kind for kind in recording.kinds if kind.plural == plural)
    made = [_template(plural, e.type, e.json) for e in recording.entries if e.kind == kind]
    return kind, [t for t in made if t.type == "LISTED"], [t for t in made if t.type != "LISTED"]


def fill(encoded: bytes, copy: int, version: int) -> bytes:
    return encoded.replace(_COPY.encode(), b"%05d" % copy).replace(
        _VERSION.encode(), b"%d" % version
    )


class Copies(Sequence[bytes]):
    """Copy after copy of some objects, made when they are asked for."""

    def __init__(self, encoded: Sequence[bytes], count: int, first_version: int) -> None:
        self._encoded, self._count, self._first_version = encoded, count, first_version

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | Sequence[bytes]:
        if isinstance(index, slice):
            return [self[each] for each in range(self._count)[index]]
        copy, original = divmod(range(self._count)[index], len(self._encoded))
        return fill(self._encoded[original], copy, self._first_version + index)


@dataclass(frozen=True)
class Workload:
    """`listed` objects, then `events` events in which the copies take turns."""

    plural: str
    listed: int
    events: int = 0
    relist: bool = False
    """The watch then expires, and a new list has every object changed."""

    @classmethod
    def of_events(cls, plural: str, events: int) -> "Workload":
        """With as many copies of the recording as it takes."""
        _, listed, changes = recorded(plural)
        return cls(plural, -(-events // len(changes)) * len(listed), events)

    @property
    def copies(self) -> int:
        return -(-self.listed // len(recorded(self.plural)[1]))

    def turns(self) -> list[tuple[int, int, int]]:
        """For each event: which recorded one it is, of which copy, and its version."""
        copies = self.copies
        return [(*divmod(n, copies), WATCHED + 1 + n) for n in range(self.events)]

    def expected(self, task: Task) -> Outcome:
        """Worked out from the recording alone, with no help from any peer."""
        _, listed, changes = recorded(self.plural)
        history = [
            (listed[n % len(listed)], n // len(listed), base + n)
            for base in ((LISTED, RELISTED) if self.relist else (LISTED,))
            for n in range(self.listed)
        ]
        history += [(changes[original], copy, version) for original, copy, version in self.turns()]
        store, queue, matched = {}, set(), 0
        for template, copy, version in history:
            key = template.key.replace(_COPY, f"{copy:05d}")
            store[key] = str(version)
            if template.type == "DELETED":
                del store[key]
            queue.add(template.work_key.replace(_COPY, f"{copy:05d}"))
            matched += template.matches and (template.scheduled or not task.read_spec)
        return Outcome(
            seen=len(history) * task.handlers,
            matched=matched * task.handlers,
            queued=0 if task.mode == "latency" else len(queue),
            stored=len(store),
            indexed=len(store),
            checksum=checksum(store.items()),
        )
