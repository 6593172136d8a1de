"""Recounts one quota's usage and writes its status.

A recount lowers a usage straight from the cache only after an object of that kind has freed quota.
In any other case the cache may just lack an object that admission has charged, so it must first
catch up with the server.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from anyio.abc import TaskGroup

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.per_version import per_version
from kcm_controllers.policy.pod_resources import USUAL_SIZING, Amounts, Sizing
from kcm_controllers.policy.resourcequota.evaluators import (
    METERED,
    Kind,
    Traits,
    charged_until,
    charges,
    in_scope,
    kind_of,
    traits_of,
)
from kcm_controllers.policy.resourcequota.extended_devices import extended_usage
from kcm_controllers.policy.resourcequota.metering import Metering
from kcm_controllers.policy.resourcequota.monitors import QuotaMonitors
from pyinformer import Context, SharedInformer
from pyinformer.api import DecodeError, Quantity, Resource, equivalent
from pyinformer.api.core.v1 import ResourceQuota, ResourceQuotaStatus
from pyinformer.api.resource.v1 import DeviceClass
from pyinformer.cache import InformerStopped
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.runtime import Pacer, TaskContext
from pyinformer.workqueue import ExponentialRateLimiter

_BYTES_PER_AMOUNT = 50
_ALWAYS_LARGE = 1000
_ZERO = Quantity(0)

_TIMEOUT = 5.0
_TIMEOUT_PER_OBJECT = 0.005  # A large namespace takes many pages to list.


class Count(NamedTuple):
    used: Amounts
    expires: datetime | None
    """The time at which the usage drops without an event, because a pod's grace period ends."""


@dataclass(frozen=True, eq=False)
class Charge:
    """One object's usage and scope traits. Objects with equal ones, such as replicas, share it."""

    amounts: Amounts
    traits: Traits
    until: datetime | None


_CHARGES = WeakValueDictionary[object, Charge]()


def size_of(obj: Resource) -> int:
    """Estimates how many quantities the object holds, from the length of its JSON."""
    return len(obj.to_json()) // _BYTES_PER_AMOUNT


@per_version
def _known_charge(_: Resource) -> list[Charge]:
    """Returns a list in which `charge_of` caches the charge of this version of the object."""
    return []


def charge_of(obj: Resource, now: datetime, sizing: Sizing = USUAL_SIZING) -> Charge:
    known = _known_charge(obj)
    if not known or (known[0].until and now >= known[0].until):
        amounts, traits, end = charges(obj, now, sizing), traits_of(obj), charged_until(obj)
        charge = Charge(amounts, traits, end if end and end > now else None)
        # The key holds quantities as text, because equality ignores their format.
        key = traits, charge.until, *amounts, *map(str, amounts.values())
        known[:] = [_CHARGES.setdefault(key, charge)]
    return known[0]


async def _count_by_charge(
    objects: Sequence[Resource], now: datetime, sizing: Sizing
) -> Counter[Charge]:
    if objects and kind_of(objects[0].resource_type) not in METERED:
        return Counter({charge_of(objects[0], now): len(objects)})
    pacer, found = Pacer(), []
    for obj in objects:
        if pacer.due():
            await pacer.pause()
        if (known := _known_charge(obj)) and known[0].until is None:
            found.append(known[0])
        else:
            found.append(await decide(size_of(obj), charge_of, obj, now, sizing))
    return Counter(found)


async def count(
    quota: ResourceQuota,
    names: Sequence[str],
    objects: Sequence[Resource],
    now: datetime,
    sizing: Sizing = USUAL_SIZING,
) -> Count:
    """Sums the usage of `objects`, which are of one kind.

    Unchanged objects are not decoded again.
    """
    used = dict.fromkeys(names, _ZERO)
    covered: dict[Traits, bool] = {}
    ends = []
    async for charge, times in Pacer().each((await _count_by_charge(objects, now, sizing)).items()):
        if charge.traits not in covered:
            covered[charge.traits] = await decide(size_of(quota), in_scope, charge.traits, quota)
        if covered[charge.traits]:
            for name in charge.amounts.keys() & used.keys():
                used[name] += charge.amounts[name] * times
            ends += [charge.until] if charge.until else []
    return Count(used, min(ends, default=None))


def status_of(quota: ResourceQuota, counted: Amounts) -> ResourceQuotaStatus | None:
    """Returns the new status, or None if it has not changed.

    A resource that was not counted keeps its last usage. If it has none, admission rejects requests
    for it.
    """
    used = {**quota.status.used, **counted}
    hard = quota.spec.hard
    status = quota.status.replace(hard=hard, used={n: used[n] for n in hard if n in used})
    return None if equivalent(status, quota.status) else status


@dataclass
class _MayLower:
    """The kinds whose usage the next recount of a quota may lower."""

    freed: set[Kind] = field(default_factory=set)
    caught_up: dict[tuple[Kind, ...], Amounts] = field(default_factory=dict)
    """The kinds whose caches have caught up, each with the quota's usage before the catch-up."""


class _Incomplete(Exception):
    """A kind could not be counted, because its informer is not following the server."""


class QuotaSync:
    """The queue of quotas, and the workers that recount them."""

    def __init__(
        self,
        ctx: TaskContext,
        group: TaskGroup,
        monitors: QuotaMonitors,
        workers: int,
        metering: Metering,
    ) -> None:
        self._metering = metering
        self._log = ctx.log
        self._group = group
        self._monitors = monitors
        self._may_lower: dict[str, _MayLower] = {}
        self._catching_up: set[tuple[str, tuple[Kind, ...]]] = set()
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
        """Queues the quota, because an object of `kind` may now use less of it."""
        self._may_lower.setdefault(key, _MayLower()).freed.add(kind)
        self._queue.add(key)

    async def _process(self, key: str, ctx: Context) -> None:
        may_lower = self._may_lower.pop(key, None) or _MayLower()
        if (quota := ctx.caches[ResourceQuota].get(key)) is None:
            return
        try:
            is_complete = await self._recount(quota, may_lower, ctx)
        except Exception:
            self._may_lower.setdefault(key, _MayLower()).freed |= may_lower.freed
            raise
        if not is_complete:
            raise _Incomplete("a kind that it limits cannot be watched")

    async def _recount(self, quota: ResourceQuota, may_lower: _MayLower, ctx: Context) -> bool:
        """Writes the usage that can be counted. Returns False if a synced informer is failing."""
        now, complete, size = ctx.now(), True, size_of(quota)
        before = await decide(size, lambda: quota.status.used)
        counted: dict[str, Quantity] = {}
        async for kinds, names in Pacer().each(self._metering.sources(quota).names.items()):
            informers = {kind: found for kind in kinds if (found := self._monitors.get(kind))}
            if len(informers) < len(kinds):
                continue
            if any(each.problem for each in informers.values()):
                complete = False  # A store is out of date. Its informer logs why.
                continue
            used = await self._count(quota, names, list(informers.values()), now, ctx)
            lower = {name for name in names if name in before and used[name] < before[name]}
            checked = may_lower.caught_up.get(kinds, {})
            is_freed = not may_lower.freed.isdisjoint(kinds)
            if not is_freed and any(before[name] != checked.get(name) for name in lower):
                used = {name: used[name] for name in names if name not in lower}
                if (quota.key, kinds) not in self._catching_up:
                    self._catching_up.add((quota.key, kinds))
                    self._group.start_soon(self._catch_up, quota, informers)
            counted |= used
        if status := await decide(size, status_of, quota, counted):
            await ctx.client.replace(quota.replace(status=status), subresource="status")
        return complete

    async def _count(
        self,
        quota: ResourceQuota,
        names: Sequence[str],
        informers: Sequence[SharedInformer[Any]],
        now: datetime,
        ctx: Context,
    ) -> Amounts:
        """The informers are those of one kind, or of pods and ResourceClaims."""
        store, sizing = informers[0].store, self._metering.sizing
        used, expires = await count(
            quota, names, store.list(namespace=quota.namespace), now, sizing
        )
        if expires:
            self._queue.add_after(quota.key, (expires - now).total_seconds())
        if len(informers) == 1 or not await decide(size_of(quota), in_scope, Traits(), quota):
            return used
        claims = informers[1].store.list(namespace=quota.namespace)
        extra = await decide(
            # Each claim may lead to a pod of any size, so only an empty list is sure to be quick.
            len(claims) * _ALWAYS_LARGE,
            extended_usage,
            claims,
            store.get,
            ctx.caches[DeviceClass].get,
            lambda obj: charge_of(obj, now, sizing).amounts,
        )
        return {
            n: amount + Quantity(extra[n]) if extra[n] else amount for n, amount in used.items()
        }

    async def _catch_up(
        self, quota: ResourceQuota, informers: Mapping[Kind, SharedInformer[Any]]
    ) -> None:
        """Waits for the caches in a separate task, so that a slow list blocks no worker."""
        try:
            for informer in informers.values():
                objects = len(informer.store.list(namespace=quota.namespace))
                async with asyncio.timeout(_TIMEOUT + _TIMEOUT_PER_OBJECT * objects):
                    await informer.catch_up(namespace=quota.namespace)
        except (TimeoutError, KubernetesError, DecodeError, InformerStopped) as error:
            reason, plurals = str(error) or "its cache is behind", [kind[1] for kind in informers]
            self._log.warning("%s: cannot count %s: %s", quota.key, " and ".join(plurals), reason)
            self._queue.add_after(quota.key, _TIMEOUT)
        else:
            caught_up = self._may_lower.setdefault(quota.key, _MayLower()).caught_up
            caught_up[tuple(informers)] = quota.status.used
            self._queue.add(quota.key)
        finally:
            self._catching_up.remove((quota.key, tuple(informers)))
