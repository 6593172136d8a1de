"""The store, index and queue that a peer without them needs to do the same work."""

import os
from collections import defaultdict
from typing import Any

from benchmarks.peers.protocol import Outcome, Stopwatch, Task, checksum, report


class Ledger:
    """Plain dicts, which is as cheap as this can be in Python. Ends the process when done."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._outcome = Outcome()
        self._stopwatch = Stopwatch(self._outcome)
        self._store: dict[str, tuple[str, object]] = {}
        self._by_namespace: dict[str, set[str]] = defaultdict(set)
        self._queue: dict[str, None] = {}

    def note_dict(self, event: str | None, pod: Any) -> None:
        meta = pod["metadata"]
        owners = (ref["name"] for ref in meta.get("ownerReferences", ()) if ref.get("controller"))
        identity = meta["namespace"], meta["name"], meta["resourceVersion"]
        self.note(event, pod, *identity, pod["status"]["phase"], next(owners, None))

    def note(
        self,
        event: str | None,
        pod: object,
        namespace: str,
        name: str,
        version: str,
        phase: str,
        owner: str | None,
    ) -> None:
        key, outcome = f"{namespace}/{name}", self._outcome
        if event == "DELETED":
            del self._store[key]
            self._by_namespace[namespace].remove(key)
        else:
            self._store[key] = version, pod
            self._by_namespace[namespace].add(key)
        outcome.matched += phase == "Running"
        self._queue[f"{namespace}/{owner}" if owner else key] = None
        outcome.seen += 1
        if outcome.seen == self._task.listed:
            self._stopwatch.synced()
        elif outcome.seen == self._task.listed + self._task.events:
            self._finish()

    def _finish(self) -> None:
        self._stopwatch.finished()
        outcome = self._outcome
        outcome.stored, outcome.queued = len(self._store), len(self._queue)
        outcome.indexed = sum(map(len, self._by_namespace.values()))
        outcome.checksum = checksum((key, version) for key, (version, _) in self._store.items())
        report(outcome)
        os._exit(0)
