"""Telling whether the server's history is still the one that a cache was filled from.

After etcd is restored, a watch from a version of the lost history is accepted, and skips what
happens until the server reaches that number again. Comparing numbers is not enough, since the
server may have passed ours by the time that we are back. So after an outage the watch resumes just
before the last change that was seen, and must bring that very change first.
"""

from contextlib import aclosing
from typing import NamedTuple, TypeVar

import anyio

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.cache.scope import Scope
from pyinformer.cache.waiters import version_number
from pyinformer.client import ApiError, Client, TransportError, WatchStream
from pyinformer.client.internal import read_batch

T = TypeVar("T", bound=Resource)

SILENCE_SECONDS = 2.0
"""No restore fits into this time, since it includes a start of the API servers."""
SUSPECT_POLL_SECONDS = 0.05
_REPLAY_SECONDS = 3


class LastChange(NamedTuple):
    version: int = 0
    uid: str = ""

    @classmethod
    def of(cls, obj: Resource) -> "LastChange":
        return cls(version_number(obj.resource_version), obj.uid)


def is_outage(error: Exception) -> bool:
    """Whether a request that failed so may have met servers that were being restarted."""
    return isinstance(error, TransportError) or (isinstance(error, ApiError) and error.code > 500)


async def events_after(last: LastChange, stream: WatchStream[T]) -> list[tuple[str, T]] | None:
    """What came with the replay of `last`, or None if the stream does not begin with it."""
    with anyio.move_on_after(_REPLAY_SECONDS):
        events = await read_batch(stream)
        if events and events[0][0] != "BOOKMARK" and LastChange.of(events[0][1]) == last:
            return events[1:]
    return None


async def is_ahead(version: str, client: Client, scope: Scope[T]) -> bool:
    """Whether a consistent read shows that the server has not reached `version`."""
    kind, fields = PartialObjectMetadata.of(scope.kind), scope.field_selector
    pages = client.pages(kind, namespace=scope.namespace, field_selector=fields, page_size=1)
    async with aclosing(pages):
        page = await anext(pages)
    return 0 < version_number(page.resource_version) < version_number(version)
