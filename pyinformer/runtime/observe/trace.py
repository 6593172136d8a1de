"""A bounded record of recent reconciles. It names objects and never holds their contents."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pyinformer.api import ResourceType
from pyinformer.client import ApiError
from pyinformer.client.writes import Write
from pyinformer.runtime.controller.queue import Cause, Request

KEYS, RECONCILES_PER_KEY, WRITES_PER_RECONCILE = 1000, 10, 20
GONE_KEYS = 50
LOOP = 20
"""So many reconciles in a row that only answer their own write with another are a loop."""

_LONGEST_RESULT = 300


class Written(NamedTuple):
    verb: str
    kind: ResourceType
    key: str
    subresource: str | None
    version: str
    failure: str


@dataclass(slots=True)
class Reconciled:
    key: str
    at: datetime
    request: Request
    ran: float
    writes: list[Written]
    more_writes: int
    result: str
    streak: int = 0
    """How many reconciles in a row, up to this one, have fed on their own writes."""


@dataclass(slots=True)
class Trace:
    """One controller's. The keys that were reconciled longest ago are forgotten first."""

    controller: str
    kind: ResourceType
    _history: OrderedDict[str, deque[Reconciled]] = field(default_factory=OrderedDict)

    def note(
        self, key: str, at: datetime, request: Request, ran: float, writes: list[Write], result: str
    ) -> Reconciled:
        kept = [_written(write) for write in writes[-WRITES_PER_RECONCILE:]]
        entry = Reconciled(
            key, at, request, ran, kept, len(writes) - len(kept), result[:_LONGEST_RESULT]
        )
        history = self._history.pop(key, None) or deque(maxlen=RECONCILES_PER_KEY)
        if history and _feeds_on(entry, history[-1]):
            entry.streak = history[-1].streak + 1
        history.append(entry)
        self._history[key] = history
        if len(self._history) > KEYS:
            self._history.popitem(last=False)
        return entry

    def forget_gone(self, exists: Callable[[str], object]) -> None:
        """All but the latest few, so that names which come and go leave little behind."""
        for key in [key for key in self._history if not exists(key)][:-GONE_KEYS]:
            del self._history[key]

    def __iter__(self) -> Iterator[Reconciled]:
        for history in self._history.values():
            yield from history


def _written(write: Write) -> Written:
    reply, error = write.reply, write.error
    failure = "" if error is None else type(error).__name__
    # Only the reply has a generated name.
    named = reply if reply is not None and not write.name else write
    return Written(
        write.verb,
        write.resource_type,
        named.key,
        write.subresource,
        reply.resource_version if reply is not None else "",
        error.reason or failure if isinstance(error, ApiError) else failure,
    )


def same_kind(a: ResourceType | None, b: ResourceType) -> bool:
    return a is not None and (a.group, a.kind) == (b.group, b.kind)


def _feeds_on(entry: Reconciled, previous: Reconciled) -> bool:
    """Whether nothing but the writes of `previous` caused `entry`, which wrote there again."""

    def writes_to(cause: Cause, reconciled: Reconciled) -> list[Written]:
        done = (write for write in reconciled.writes if not write.failure)
        return [w for w in done if w.key == cause.key and same_kind(cause.kind, w.kind)]

    def is_echo(cause: Cause) -> bool:
        earlier = writes_to(cause, previous)
        return any(write.version == cause.version or write.verb == "delete" for write in earlier)

    causes = entry.request.causes
    return all(map(is_echo, causes)) and any(writes_to(cause, entry) for cause in causes)
