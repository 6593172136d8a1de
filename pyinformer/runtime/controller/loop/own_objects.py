"""A controller's own objects, where it knows a newer version than its cache does.

A key need not wait for a lagging watch to bring back its own status, since the reply to that write
is the whole object. And a busy object would never be written if every retry after a conflict used
the lagging cache again, so it is read from the server.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyinformer.api import DecodeError, Resource
from pyinformer.api.kinds import same_kind
from pyinformer.cache import InformerStopped, SharedInformer
from pyinformer.cache.informer import Informer
from pyinformer.cache.waiters import version_number
from pyinformer.client import Client, Conflict, KubernetesError
from pyinformer.client.writes import Write
from pyinformer.runtime.controller.write_log import as_class

PATIENCE_SECONDS = 0.5
"""How long the watch gets first, so that the caches usually show a status write too."""


def _is_newer(obj: Resource, than: Resource | None) -> bool:
    if than is None or than.uid != obj.uid:
        return False
    return version_number(obj.resource_version) > version_number(than.resource_version)


def version_after(write: Write) -> float:
    """The least version that shows the outcome of a status write, or the cause of a conflict."""
    if write.reply is not None:
        return version_number(write.reply.resource_version)
    return version_number(write.sent_version) + 1 if write.sent_version else math.inf


class OwnObjects:
    def __init__(self, kind: type[Resource], informer: Informer[Any]) -> None:
        self._kind = kind
        self._informer = informer
        self._find: Callable[[str], Resource | None] = informer.store.get
        self._newer: dict[str, tuple[Resource, Callable[[], bool]]] = {}

    def get(self, key: str) -> Resource | None:
        cached = self._find(key)
        if self._newer and key in self._newer:
            newer, has_relisted = self._newer[key]
            if _is_newer(newer, cached) and not has_relisted():
                return newer
            del self._newer[key]
        return cached

    def forget_overtaken(self) -> None:
        for key in list(self._newer):
            self.get(key)

    def stands_in_for(self, write: Write, key: str) -> bool:
        """Whether the key's object can be had without waiting for the watch to bring `write`."""
        if write.key != key or not same_kind(write.resource_type, self._kind.resource_type):
            return False
        if write.error is not None:
            return isinstance(write.error, Conflict)
        return write.subresource == "status" and as_class(self._kind, write.reply) is not None

    def informer_for(self, namespace: str) -> SharedInformer[Any] | None:
        members = self._informer.members_for([namespace])
        return members[0] if members else None

    def is_shown(self, write: Write) -> bool:
        """The watch is often quicker than the reply."""
        return write.reply is not None and not _is_newer(write.reply, self._find(write.key))

    def lags_for(self, key: str) -> bool:
        """Whether the watch has failed to bring the key's last write in time."""
        return key in self._newer

    async def catch_up(
        self,
        informer: SharedInformer[Any],
        client: Client,
        last: Write,
        is_retry: bool,
        patient_until: float,
    ) -> bool:
        """Makes `get` show the outcome of `last`. Returns False if only the watch can tell it."""
        key, has_relisted = last.key, informer.history.relisted_since_now()
        latest = as_class(self._kind, last.reply)
        seen = version_number(last.sent_version if latest is None else latest.resource_version)
        wanted = seen + (latest is None)

        def is_shown(obj: Resource | None) -> bool:
            return obj is None or version_number(obj.resource_version) >= wanted

        # A watch that is known to lag gets no time, nor one whose newer version conflicted too.
        if not self.lags_for(key) and seen and not (latest is None and is_retry):
            with suppress(TimeoutError, InformerStopped):
                async with asyncio.timeout_at(patient_until):
                    await informer.wait_for(key, is_shown)
                    return True
        if latest is None:
            try:
                latest = await client.get(self._kind, last.name or "", namespace=last.namespace)
            except (KubernetesError, DecodeError):
                return False
        cached = self._find(key)
        if cached is not None and (cached.uid != latest.uid or not informer.scope.selects(latest)):
            return False
        if _is_newer(latest, cached):
            self._newer[key] = latest, has_relisted
        return True
