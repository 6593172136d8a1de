"""The workers that recount quotas and write the result.

A usage is lowered on the cache's word when an object of its kind has freed quota. Without that, the
cache may merely lack an object that admission has charged, so it first catches up with the server.
"""

import asyncio
import logging
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import anyio
from anyio.abc import TaskGroup

from kcm_controllers.large_inputs import decide
from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.charges import Kind, names_by_kind
from kcm_controllers.policy.resourcequota.recount import count, size_of, status_of
from kcm_controllers.policy.resourcequota.sources import Sources
from pyinformer import SharedInformer
from pyinformer.api import DecodeError, Quantity
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.cache import InformerStopped
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import Pacer, TaskContext
from pyinformer.workqueue import RateLimitingQueue

_TIMEOUT = 5.0
_TIMEOUT_PER_OBJECT = 0.005  # A large namespace takes many pages to list.


@dataclass
class _Trust:
    """The kinds whose usage may be lowered, until one recount of a quota has been written."""

    freed: set[Kind] = field(default_factory=set)
    caught_up: dict[Kind, Amounts] = field(default_factory=dict)
    """Each with the quota's usage before its cache caught up. A later charge may be missing."""


@dataclass
class _Load:
    """What one namespace has of the workers."""

    workers: int = 0
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)


class Workers:
    def __init__(
        self,
        ctx: TaskContext,
        group: TaskGroup,
        quotas: SharedInformer[ResourceQuota],
        sources: Sources,
        queue: RateLimitingQueue[str],
    ) -> None:
        self._ctx = ctx
        self._group = group
        self._quotas = quotas
        self._sources = sources
        self._queue = queue
        self._trust: dict[str, _Trust] = {}
        self._loads: dict[str, _Load] = {}
        self._catching_up: set[tuple[str, Kind]] = set()

    def start(self, count: int) -> None:
        for _ in range(2 * count):  # The Go binary has two pools of this size.
            self._group.start_soon(self._work, count)

    def freed(self, key: str, kind: Kind) -> None:
        """Recounts the quota, of which an object of `kind` may now use less."""
        self._trust.setdefault(key, _Trust()).freed.add(kind)
        self._queue.add(key)

    async def _work(self, share: int) -> NoReturn:
        """A namespace gets at most `share` workers. Its other keys wait aside."""
        while True:
            key = await self._queue.get()
            namespace = key.partition("/")[0]
            load = self._loads.setdefault(namespace, _Load())
            if load.workers == share:
                load.waiting[key] = None
                self._queue.done(key)
                continue
            load.workers += 1
            load.waiting.pop(key, None)
            try:
                await self._process(key)
            finally:
                self._queue.done(key)
                load.workers -= 1
                if load.waiting:
                    self._queue.add(load.waiting.popitem(last=False)[0])
                elif not load.workers:
                    del self._loads[namespace]

    async def _process(self, key: str) -> None:
        trust = self._trust.pop(key, None) or _Trust()
        try:
            async with self._ctx.attempt(key, partial(self._queue.add, key)):
                quota = self._quotas.store.get(key)
                if quota is None or await self._recount(quota, trust):
                    self._queue.forget(key)
                else:
                    self._queue.add_rate_limited(key)
        except Exception as error:
            self._trust.setdefault(key, _Trust()).freed |= trust.freed
            routine = isinstance(error, Conflict | NotFound)
            # Any other error is a bug, which needs its traceback.
            known = isinstance(error, KubernetesError | DecodeError | TimeoutError)
            level = logging.DEBUG if routine else logging.WARNING
            self._ctx.log.log(level, "retrying %s: %s", key, error, exc_info=not known)
            self._queue.add_rate_limited(key)

    async def _recount(self, quota: ResourceQuota, trust: _Trust) -> bool:
        """Writes what can be counted. False if a kind that had synced could not be."""
        now, complete, size = self._ctx.now(), True, size_of(quota)
        before = await decide(size, lambda: quota.status.used)
        counted: dict[str, Quantity] = {}
        async for kind, names in Pacer().each(names_by_kind(quota).items()):
            if (informer := self._sources.get(kind)) is None:
                continue
            if informer.problem:  # The informer reports it, and its store is out of date.
                complete = False
                continue
            objects = informer.store.list(namespace=quota.namespace)
            used, expires = await count(quota, names, objects, now)
            if expires:
                self._queue.add_after(quota.key, (expires - now).total_seconds())
            lower = {name for name in names if name in before and used[name] < before[name]}
            checked = trust.caught_up.get(kind, {})
            if kind not in trust.freed and any(before[n] != checked.get(n) for n in lower):
                used = {name: used[name] for name in names if name not in lower}
                if (quota.key, kind) not in self._catching_up:
                    self._catching_up.add((quota.key, kind))
                    self._group.start_soon(self._catch_up, quota, kind, informer, len(objects))
            counted |= used
        if status := await decide(size, status_of, quota, counted):
            changed = quota.replace(status=status)
            written = await self._ctx.client.replace(changed, subresource="status")
            with anyio.move_on_after(_TIMEOUT):
                await self._quotas.wait_for_version(written.resource_version)
        return complete

    async def _catch_up(
        self, quota: ResourceQuota, kind: Kind, informer: SharedInformer[Any], objects: int
    ) -> None:
        """This has a task of its own, so that a slow list holds up no worker."""
        try:
            async with asyncio.timeout(_TIMEOUT + _TIMEOUT_PER_OBJECT * objects):
                await informer.catch_up(namespace=quota.namespace)
        except (TimeoutError, KubernetesError, DecodeError, InformerStopped) as error:
            reason = str(error) or "its cache is behind"
            self._ctx.log.warning("%s: cannot count %s: %s", quota.key, kind[1], reason)
            self._queue.add_after(quota.key, _TIMEOUT)
        else:
            self._trust.setdefault(quota.key, _Trust()).caught_up[kind] = quota.status.used
            self._queue.add(quota.key)
        finally:
            self._catching_up.remove((quota.key, kind))
