"""What a reconcile has done so far, which the worker loop reads once it has ended.

This is apart from the context because the context's client refers to it. A cycle there would keep
every reply in memory until the garbage collector runs.
"""

from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.cluster import Informers
from pyinformer.runtime.controller.children.fights import Identity
from pyinformer.runtime.controller.write_log import WriteLog
from pyinformer.runtime.observe.trace import Request

Applied = dict[Identity, tuple[int, str]]
"""For each child, the hash of the body that was applied and the version that came of it."""


class ReconcileState:
    """The part that is the same for every cluster that the reconcile reaches."""

    __slots__ = (
        "ended_because",
        "has_ended",
        "is_clean_up",
        "key",
        "request",
        "requeue_in",
        "retries",
        "threads",
    )

    def __init__(self, key: str, threads: ThreadCalls) -> None:
        self.key = key
        self.threads = threads
        self.requeue_in: float | None = None
        self.retries = 0
        self.request: Request | None = None
        """What has caused the reconcile."""
        self.is_clean_up = self.has_ended = False
        self.ended_because = ""
        """Why it ended early without having failed, for the trace."""

    @property
    def may_follow_a_deletion(self) -> bool:
        if self.request is None or self.request.more_causes:
            return True
        return any(cause.what == "deleted" for cause in self.request.causes)

    def requeue_after(self, seconds: float) -> None:
        if self.requeue_in is None or seconds < self.requeue_in:
            self.requeue_in = seconds


class ClusterWrites:
    """A reconcile's writes to one cluster.

    `previous` is what the key's last reconcile applied there. It is None if the key has not had a
    child in this process.
    """

    __slots__ = ("_cluster", "_state", "applied", "has_failed_write", "previous", "writes")

    def __init__(
        self,
        state: ReconcileState,
        informers: Informers,
        previous: Applied | None,
        cluster: str = "",
    ) -> None:
        self.writes = WriteLog(informers)
        self.previous = previous
        self.applied: Applied = {}
        self.has_failed_write = False
        self._state = state
        self._cluster = cluster

    def last(self, identity: Identity) -> tuple[int, str] | None:
        return self.applied.get(identity) or (self.previous or {}).get(identity)

    def to_remember(self) -> Applied | None:
        return self.applied if self.applied or self.previous is not None else None

    def note(self, write: Write) -> None:
        write.cluster = self._cluster
        if not self._state.has_ended:  # A program may keep `ctx.client`, and go on writing.
            self.writes.append(write)
        # The cache may not show the write yet, so it cannot prove that an earlier apply holds.
        self.has_failed_write |= write.error is not None
        for records in filter(None, (self.previous, self.applied)):
            if write.verb == "delete_collection":
                records.clear()
            records.pop((write.resource_type.kind, write.resource_type.group, write.key), None)
