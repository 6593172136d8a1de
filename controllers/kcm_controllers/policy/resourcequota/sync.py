"""Recounting one quota and writing its status.

The cache is trusted to lower a usage only after an object of that kind has freed quota. Otherwise
it may merely lack an object that admission has charged, so it first catches up with the server.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from anyio.abc import TaskGroup

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.charges import Kind, names_by_kind
from kcm_controllers.policy.resourcequota.recount import count, size_of, status_of
from kcm_controllers.policy.resourcequota.sources import Sources
from pyinformer import Context, SharedInformer
from pyinformer.api import DecodeError, Quantity
from pyinformer.api.core.v1 import ResourceQuota
from pyinformer.cache import InformerStopped
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import Pacer, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_TIMEOUT = 5.0
_TIMEOUT_PER_OBJECT = 0.005  # A large namespace takes many pages to list.


@dataclass
class _Trust:
    """The kinds whose usage may be lowered, until one recount of a quota has been written."""

    freed: set[Kind] = field(default_factory=set)
    caught_up: dict[Kind, Amounts] = field(default_factory=dict)
    """The kinds whose caches have caught up, each with the quota's usage from before that."""


class _Incomplete(Exception):
    """A kind could not be counted, because its informer is not following the server."""


class QuotaSync:
    def __init__(self, ctx: TaskContext, group: TaskGroup, sources: Sources, workers: int) -> None:
        self._log = ctx.log
        self._group = group
        self._sources = sources
        self._trust: dict[str, _Trust] = {}
        self._catching_up: set[tuple[str, Kind]] = set()
        self.workers = ctx.workers(
            "resource_quota",
            self._process,
            ResourceQuota,
            workers=2 * workers,  # The Go binary has two pools of this size.
            workers_per_namespace=workers,
            rate_limiter=ExponentialRateLimiter(0.05, 30),
            routine_errors=(_Incomplete, Conflict, NotFound),
        )
        self._queue = self.workers.queue

    def freed(self, key: str, kind: Kind) -> None:
        """Recounts the quota, of which an object of `kind` may now use less."""
        self._trust.setdefault(key, _Trust()).freed.add(kind)
        self._queue.add(key)

    async def _process(self, key: str, ctx: Context) -> None:
        trust = self._trust.pop(key, None) or _Trust()
        if (quota := ctx.caches[ResourceQuota].get(key)) is None:
            return
        try:
            is_complete = await self._recount(quota, trust, ctx)
        except Exception:
            self._trust.setdefault(key, _Trust()).freed |= trust.freed
            raise
        if not is_complete:
            raise _Incomplete("a kind that it limits cannot be watched")

    async def _recount(self, quota: ResourceQuota, trust: _Trust, ctx: Context) -> bool:
        """Writes what can be counted, and returns whether that was every kind that has synced."""
        now, complete, size = ctx.now(), True, size_of(quota)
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
            await ctx.client.replace(quota.replace(status=status), subresource="status")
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
            self._log.warning("%s: cannot count %s: %s", quota.key, kind[1], reason)
            self._queue.add_after(quota.key, _TIMEOUT)
        else:
            self._trust.setdefault(quota.key, _Trust()).caught_up[kind] = quota.status.used
            self._queue.add(quota.key)
        finally:
            self._catching_up.remove((quota.key, kind))
