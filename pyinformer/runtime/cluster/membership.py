"""Which informers a group needs, as namespaces and CRDs come and go."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from pyinformer._async.backoff import jitter
from pyinformer.api import DecodeError, PartialObjectMetadata, ResourceType, Selector
from pyinformer.api.core.v1 import Namespace
from pyinformer.cache import SharedInformer, SharedInformerFactory, SyncTimeout
from pyinformer.cache.group import EVERYWHERE, InformerGroup
from pyinformer.cache.informer import wait_for_all
from pyinformer.client import Client, KindNotServed, KubernetesError
from pyinformer.client.discovery import look_up
from pyinformer.runtime.settings import CacheFilter

log = logging.getLogger("pyinformer.runtime")

_DISCOVERY_SECONDS = 5.0
"""Watching CRDs would need a cluster-wide permission, while anyone may ask discovery."""


class SelectedNamespaces:
    """The namespaces that match a label selector."""

    def __init__(self, factory: SharedInformerFactory, selector: Selector) -> None:
        self.names: set[str] = set()
        self.listeners: list[Callable[[str], None]] = []
        """Each is called with the name of a namespace that has joined or left `names`."""
        self.informer = factory.informer(PartialObjectMetadata.of(Namespace), selector=selector)
        self.informer.add_handler(
            on_add=lambda obj: self._change(self.names.add, obj.name),
            on_delete=lambda obj: self._change(self.names.discard, obj.name),
        )

    def _change(self, change: Callable[[str], None], name: str) -> None:
        change(name)
        for listener in self.listeners:
            listener(name)


class Membership:
    """Keeps one informer in `group` for each namespace, for as long as the kind is served."""

    def __init__(
        self,
        client: Client,
        factory: SharedInformerFactory,
        limits: CacheFilter,
        namespaces: Collection[str] | SelectedNamespaces,
        *,
        is_optional: bool,
    ) -> None:
        self.group = InformerGroup[Any](str(limits.kind.resource_type), is_optional=is_optional)
        self._client = client
        self._factory = factory
        self._limits = limits
        self._is_optional = is_optional
        self._served: ResourceType | None = None
        self._selected = namespaces if isinstance(namespaces, SelectedNamespaces) else None
        self._names = namespaces.names if isinstance(namespaces, SelectedNamespaces) else namespaces
        if self._selected is not None:
            self._selected.listeners.append(self._update)

    async def run(self) -> None:
        if self._selected is not None:
            self.group.incomplete_because = "waiting for the list of namespaces"
            await self._selected.informer.wait_for_sync()
        kind = self._limits.kind.resource_type
        if not self._is_optional and kind.namespaced is not None:
            return self._set_served(kind)
        while True:
            await self._ask_discovery(kind)
            if self._served is not None and not self._is_optional:
                return None
            await asyncio.sleep(_DISCOVERY_SECONDS * jitter.uniform(0.8, 1))

    async def _ask_discovery(self, kind: ResourceType) -> None:
        try:
            served = await look_up(self._client.transport, kind)
        except (KubernetesError, DecodeError) as error:
            # Any other error than this one says nothing of the kind, so all stays as it is.
            self.group.incomplete_because = str(error)
            if self._is_optional and isinstance(error, KindNotServed):
                self._set_served(None)
                self._announce(is_served=False)
            return
        self._set_served(served)
        if self._is_optional and not self.group.is_served:
            # The wait has a limit, since the CRD may be deleted again before any list succeeds.
            with suppress(SyncTimeout):
                await wait_for_all([*self.group.members.values()], _DISCOVERY_SECONDS)
                self._announce(is_served=True)

    def _announce(self, *, is_served: bool) -> None:
        if is_served != self.group.is_served:
            log.info("the server %s %s", "serves" if is_served else "no longer serves", self.group)
        self.group.set_served(is_served)
        self.group.mark_complete()

    def _set_served(self, served: ResourceType | None) -> None:
        self._served = served
        for namespace in {EVERYWHERE, *self._names, *self.group.members}:
            self._update(namespace)
        if not self._is_optional:
            self.group.mark_complete()
        elif problem := next(filter(None, (m.problem for m in self.group.members.values())), None):
            self.group.incomplete_because = problem

    def _update(self, namespace: str) -> None:
        """Starts or stops the informer of one namespace, if that is needed."""
        served, is_member = self._served, namespace in self.group.members
        is_wanted = served is not None and (
            namespace in self._names if served.namespaced else namespace == EVERYWHERE
        )
        if is_wanted and not is_member:
            self.group.join(namespace, start_informer(self._factory, self._limits, namespace))
        elif is_member and not is_wanted:
            self._factory.release(self.group.leave(namespace))

    def close(self) -> None:
        """Call it once `run` has been cancelled."""
        if self._selected is not None:
            self._selected.listeners.remove(self._update)
        self.group.stop()
        for member in self.group.members.values():
            self._factory.release(member)


def start_informer(
    factory: SharedInformerFactory, limits: CacheFilter, namespace: str
) -> SharedInformer[Any]:
    return factory.informer(
        limits.kind,
        namespace=namespace or None,
        selector=limits.selector,
        field_selector=limits.field_selector,
    )
