"""The requests that a reflector sends for its scope."""

import logging
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.cache.scope import Scope
from pyinformer.cache.waiters import version_number
from pyinformer.client import ApiError, Client, ObjectList, WatchStream
from pyinformer.client.http.transport import Query
from pyinformer.client.reading import names_shard_selector, open_watch, read_pages, selection

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)

# The first page shows how large the objects are, and so how many the others may have.
_FIRST_PAGE_SIZE = 500
# The server sends a bookmark two seconds before a watch ends, at a tick that comes each second.
_BOOKMARK_WATCH_SECONDS = 3


@dataclass
class Source(Generic[T]):
    """It asks the server to leave out what the scope's `part` does not keep, while that works."""

    client: Client
    scope: Scope[T]
    page_size: int
    managed_fields: bool
    _sent_part: str = ""
    _may_send_part: bool = True

    def _part(self) -> str:
        part = self.scope.part
        return part.shard_selector if part is not None and self._may_send_part else ""

    def _selection(self) -> Query:
        self._sent_part = self._part()
        return selection(self.scope.selector, self.scope.field_selector, self._sent_part)

    @property
    def has_part_changed(self) -> bool:
        return self._part() != self._sent_part

    def refuses_part(self, error: ApiError) -> bool:
        """Whether the server cannot read the part's selector, or a proxy finds it too long."""
        return bool(self._sent_part) and (error.code in (414, 431) or names_shard_selector(error))

    def note_refusal(self, error: ApiError) -> None:
        if self.refuses_part(error):
            self._may_send_part = False
        if error.code == 404:
            self.client.transport.kinds.pop(self.scope.kind.resource_type, None)

    def pages(self) -> AsyncGenerator[ObjectList[T], None]:
        return read_pages(
            self.client.transport,
            self.scope.kind,
            self.scope.namespace,
            self._selection(),
            self.page_size,
            self.managed_fields,
            on_unreadable=partial(log.error, "%s: leaving out an object: %s", self.scope),
            first_page_size=_FIRST_PAGE_SIZE,
        )

    def watch(self, version: str, seconds: int) -> AbstractAsyncContextManager[WatchStream[T]]:
        """Without a version, the watch begins with a streaming list."""
        return open_watch(
            self.client.transport,
            self.scope.kind,
            self.scope.namespace,
            self._selection(),
            resource_version=version,
            timeout_seconds=seconds,
            bookmarks=True,
            send_initial_events=not version,
            managed_fields=self.managed_fields,
        )

    async def current_version(self) -> int:
        """The server's version, by a consistent read of one object's metadata."""
        kind, namespace = PartialObjectMetadata.of(self.scope.kind), self.scope.namespace
        fields = self.scope.field_selector
        pages = self.client.pages(kind, namespace=namespace, field_selector=fields, page_size=1)
        async with aclosing(pages):
            return version_number((await anext(pages)).resource_version)

    async def last_change(self, after: str, up_to: int) -> str | None:
        """The version of the last change in that span, or `after` if there was none.

        A short watch replays the span. This returns None if that ends before it has passed `up_to`.
        """
        async with self.watch(after, _BOOKMARK_WATCH_SECONDS) as stream:
            while events := await stream.read_batch():
                for event, obj in events:
                    after = after if event == "BOOKMARK" else obj.resource_version
                    if version_number(obj.resource_version) >= up_to:
                        return after
        return None
