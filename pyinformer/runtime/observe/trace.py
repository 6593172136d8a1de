"""A bounded record of recent reconciles. It names objects and never holds their contents."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from pyinformer.api import ResourceType
from pyinformer.api.kinds import same_kind
from pyinformer.client import ApiError
from pyinformer.client.writes import Write
from pyinformer.runtime.settings import HOME

MAX_KEYS, MAX_RECONCILES_PER_KEY, MAX_WRITES_PER_RECONCILE = 1000, 10, 20
MAX_DELETED_KEYS = 50
LOOP_LENGTH = 20
"""A key is looping after this many reconciles in a row that its own writes alone have caused."""

_MAX_RESULT_LENGTH = 300


class Cause(Struct, frozen=True, gc=False):
    """Why a key was added to the queue. If an object's change did it, that object is named."""

    what: str
    kind: ResourceType | None = None
    key: str = ""
    version: str = ""
    cluster: str = ""
    """The object's cluster, if that is not the key's."""


class Request(Struct, gc=False):
    """All the adds of a key that one reconcile serves. Times are on the event loop's clock."""

    added_at: float
    causes: list[Cause] = []
    more_causes: int = 0
    taken_at: float = 0


class TracedWrite(Struct, frozen=True, gc=False):
    verb: str
    kind: ResourceType
    key: str
    subresource: str | None
    version: str
    failure: str
    cluster: str

    @classmethod
    def of(cls, write: Write) -> "TracedWrite":
        reply, error = write.reply, write.error
        failure = "" if error is None else type(error).__name__
        # Only the reply has a generated name.
        named = reply if reply is not None and not write.name else write
        return cls(
            write.verb,
            write.resource_type,
            named.key,
            write.subresource,
            reply.resource_version if reply is not None else "",
            error.reason or failure if isinstance(error, ApiError) else failure,
            write.cluster,
        )

    def __str__(self) -> str:
        text = f"{self.verb} {self.kind.kind} {self.key}"
        if self.subresource:
            text += f" ({self.subresource})"
        if self.cluster:
            text += f" in {self.cluster}"
        return f"{text}: {self.failure}" if self.failure else text


class TraceEntry(Struct, gc=False):
    """One reconcile. `kind` and `key` name the object that it was about, if that is known."""

    kind: ResourceType | None
    key: str
    at: datetime
    request: Request
    seconds: float
    result: str
    writes: Sequence[TracedWrite] = ()
    more_writes: int = 0
    streak: int = 0
    """How many reconciles in a row, up to this one, were caused only by the key's own writes."""


class Trace:
    """One worker loop's reconciles. The keys that were reconciled longest ago are dropped first."""

    def __init__(self, controller: str, kind: ResourceType | None, cluster: str = HOME) -> None:
        self.controller = controller
        self.cluster = cluster
        self.kind = kind
        self._history = OrderedDict[str, list[TraceEntry]]()

    def add(self, queue_key: str, entry: TraceEntry, writes: Sequence[Write]) -> None:
        """Completes `entry` with its writes and its streak, and keeps it."""
        entry.result = entry.result[:_MAX_RESULT_LENGTH]
        history = self._history.pop(queue_key, [])
        if writes:
            entry.writes = tuple(map(TracedWrite.of, writes[-MAX_WRITES_PER_RECONCILE:]))
            entry.more_writes = len(writes) - len(entry.writes)
            if history and history[-1].writes and _is_self_triggered(entry, history[-1]):
                entry.streak = history[-1].streak + 1
        self._history[queue_key] = [*history, entry][-MAX_RECONCILES_PER_KEY:]
        if len(self._history) > MAX_KEYS:
            self._history.popitem(last=False)

    def forget_deleted(self, exists: Callable[[str], object]) -> None:
        """Drops all but the latest few of the keys whose objects are gone."""
        deleted = [key for key in self._history if not exists(key)]
        deleted.sort(key=lambda key: self._history[key][-1].request.taken_at)
        for key in deleted[:-MAX_DELETED_KEYS]:
            del self._history[key]

    def __iter__(self) -> Iterator[TraceEntry]:
        for history in self._history.values():
            yield from history


def _is_self_triggered(entry: TraceEntry, previous: TraceEntry) -> bool:
    """Whether only the writes of `previous` caused `entry`, which wrote the same object again."""

    def writes_to(cause: Cause, reconcile: TraceEntry) -> list[TracedWrite]:
        done = (write for write in reconcile.writes if not write.failure)
        done = (write for write in done if write.cluster == cause.cluster)
        return [w for w in done if w.key == cause.key and same_kind(cause.kind, w.kind)]

    def is_own_write(cause: Cause) -> bool:
        earlier = writes_to(cause, previous)
        return any(write.version == cause.version or write.verb == "delete" for write in earlier)

    causes = entry.request.causes
    return all(map(is_own_write, causes)) and any(writes_to(cause, entry) for cause in causes)
