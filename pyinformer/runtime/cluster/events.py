"""Recording Events without flooding the server or holding up a reconcile."""

import asyncio
import hashlib
import logging
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn, TypeVar

from pyinformer._async.backoff import backoff
from pyinformer._async.token_bucket import TokenBucket
from pyinformer.api import Resource
from pyinformer.api.codec import encode, with_wire_times
from pyinformer.api.core.v1 import Event
from pyinformer.client import (
    AlreadyExists,
    ApiError,
    Client,
    KubernetesError,
    NotFound,
    ReadOnlyError,
)
from pyinformer.client.paths import resource_path
from pyinformer.runtime.observe.logs import shortened
from pyinformer.runtime.settings import utc_now

log = logging.getLogger("pyinformer.events")

V = TypeVar("V")
_Document = dict[str, object]
"""An Event in wire form, since a busy controller records one for nearly every write."""
_Key = tuple[Hashable, ...]
"""A key of the recorder's tables. Its first two items are an object's kind and key."""

# An Event that waits takes about a kilobyte, besides its message.
_MAX_BACKLOG_BYTES, _EVENT_BYTES = 10_000_000, 1000
_CACHE_SIZE = 4096
_BURST, _REFILL_SECONDS = 25, 300
_SIMILAR, _SIMILAR_SECONDS = 10, 600
_RETRY_DELAYS = [backoff(failures, 1, 10) for failures in range(1, 7)]
_PLAIN_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


@dataclass
class _Series:
    """One Event object on the server, which repeats update."""

    namespace: str
    name: str
    first: str
    count: int = 0
    exists: bool = False


@dataclass
class _Similar:
    """The hashes of the recent messages that one object has had for one reason."""

    messages: set[int] = field(default_factory=set)
    last_seen: float = 0


def _event_name(involved: str) -> str:
    # Some kinds allow names that an Event's may not have, such as "system:node".
    plain = len(involved) < 230 and _PLAIN_NAME.fullmatch(involved)
    stem = involved if plain else hashlib.sha256(involved.encode()).hexdigest()[:16]
    return f"{stem}.{time.time_ns():x}"


class EventRecorder:
    """Queues Events and sends them from `run`.

    A repeat raises the count of the first Event. From the tenth message that an object has for
    one reason within ten minutes, they are combined into one Event. An object gets 25 Events of a
    type at once and then one every five minutes. Events are dropped past a backlog of 10 MB,
    which holds about 9,000 short ones.
    """

    def __init__(
        self, client: Client, component: str, *, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self._client = client
        self._component = component
        self._clock = clock
        self._backlog: asyncio.Queue[tuple[_Series, _Document, int]] = asyncio.Queue()
        self._backlog_bytes = 0
        self._series = OrderedDict[_Key, _Series]()
        self._similar = OrderedDict[_Key, _Similar]()
        self._allowances = OrderedDict[_Key, TokenBucket]()
        self._overflowing = False

    def record(self, obj: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """Returns at once. Call it on the event loop."""
        # An error passed as it is, or a file name that is not UTF-8, must not raise here.
        message = shortened(message).encode(errors="backslashreplace").decode()
        subject = obj.resource_type.kind, obj.key, obj.uid, warning
        now = with_wire_times(self._clock())
        combined = self._is_one_of_many((*subject, reason), hash(message))
        series = _get_or_create(
            self._series,
            (*subject, reason, None if combined else hash(message)),
            lambda: _Series(obj.namespace or "default", _event_name(obj.name), now),
        )
        series.count += 1
        allowance = _get_or_create(
            self._allowances, subject, lambda: TokenBucket(1 / _REFILL_SECONDS, _BURST)
        )
        if not allowance.take_if_ready():
            return
        if self._backlog_bytes + (size := _EVENT_BYTES + len(message)) > _MAX_BACKLOG_BYTES:
            if not self._overflowing:
                log.warning("%s has too many Events waiting, and drops some", self._component)
            self._overflowing = True
            return
        involved = {
            "apiVersion": obj.resource_type.api_version,
            "kind": obj.resource_type.kind,
            **({"namespace": obj.namespace} if obj.namespace else {}),
            "name": obj.name,
            "uid": obj.uid,
            "resourceVersion": obj.resource_version,
        }
        event: _Document = {
            "kind": "Event",
            "apiVersion": "v1",
            "metadata": {"name": series.name, "namespace": series.namespace},
            "involvedObject": involved,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": f"(combined from similar events): {message}" if combined else message,
            "count": series.count,
            "firstTimestamp": series.first,
            "lastTimestamp": now,
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
        self._backlog.put_nowait((series, event, size))
        self._backlog_bytes += size

    def _is_one_of_many(self, key: _Key, message: int) -> bool:
        similar, now = (
            _get_or_create(self._similar, key, _Similar),
            asyncio.get_running_loop().time(),
        )
        if now - similar.last_seen > _SIMILAR_SECONDS:
            similar.messages.clear()
        similar.last_seen = now
        if len(similar.messages) < _SIMILAR - 1:
            similar.messages.add(message)
        return message not in similar.messages

    async def flush(self) -> None:
        """Wait until `run` has dealt with every Event recorded so far."""
        await self._backlog.join()

    async def run(self) -> NoReturn:
        """Runs until it is cancelled."""
        while True:
            if self._backlog.empty():
                self._overflowing = False
            series, event, size = await self._backlog.get()
            self._backlog_bytes -= size
            for delay in *_RETRY_DELAYS, None:
                try:
                    await self._send(series, event)
                    break
                except ReadOnlyError:
                    break
                except (KubernetesError, ValueError) as error:
                    # A ValueError is a name that has no URL, or a reply that cannot be read.
                    refused = isinstance(error, ValueError) or (
                        isinstance(error, ApiError) and error.code < 429
                    )
                    if refused or delay is None:
                        _report_loss(series, event, error)
                        break
                await asyncio.sleep(delay)
            self._backlog.task_done()

    async def _send(self, series: _Series, event: _Document) -> None:
        if series.exists:
            patch = {member: event[member] for member in ("count", "lastTimestamp", "message")}
            try:
                await self._client.patch(Event, series.name, patch, namespace=series.namespace)
                return
            except NotFound:
                pass  # Events expire.
        # No one else uses this name, so if the Event exists, an earlier try created it.
        with suppress(AlreadyExists):
            path = resource_path(Event.resource_type, series.namespace)
            await self._client.transport.request("POST", path, body=encode(event))
        series.exists = True


def _report_loss(series: _Series, event: _Document, error: Exception) -> None:
    namespace_is_terminating = isinstance(error, NotFound) or (
        isinstance(error, ApiError) and error.has_cause("NamespaceTerminating")
    )
    level = logging.DEBUG if namespace_is_terminating else logging.WARNING
    key = f"{series.namespace}/{series.name}"
    log.log(level, "cannot record the Event %s (%s): %s", key, event["reason"], error)


def _get_or_create(table: OrderedDict[_Key, V], key: _Key, create: Callable[[], V]) -> V:
    """A full table drops the entry that was used longest ago."""
    value = table[key] = table.pop(key, None) or create()
    if len(table) > _CACHE_SIZE:
        table.popitem(last=False)
    return value


def forget_deleted(recorder: EventRecorder, kind: str, exists: Callable[[str], object]) -> None:
    """Drops what the recorder keeps for objects of `kind` that no longer exist."""
    for table in recorder._series, recorder._similar, recorder._allowances:
        for entry in [it for it in table if it[0] == kind and not exists(str(it[1]))]:
            del table[entry]
