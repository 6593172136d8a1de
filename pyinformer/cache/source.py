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

    async def is_behind(self, version: str) -> bool:
        """Whether a consistent read shows that the server has not reached `version`."""
        kind, namespace = PartialObjectMetadata.of(self.scope.kind), self.scope.namespace
        fields = self.scope.field_selector
        pages = self.client.pages(kind, namespace=namespace, field_selector=fields, page_size=1)
        async with aclosing(pages):
            page = await anext(pages)
        return 0 < version_number(page.resource_version) < version_number(version)
