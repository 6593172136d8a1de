"""Counting what one quota covers."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from kcm_controllers.policy.pod_resources import Amounts, added
from kcm_controllers.policy.resourcequota.charges import charges, written_off_at
from kcm_controllers.policy.resourcequota.scopes import in_scope
from pyinformer import SharedInformer
from pyinformer.api import Quantity, Resource
from pyinformer.api.core.v1 import ResourceQuota, ResourceQuotaStatus

_SLICE = 100
_PATIENCE = 5.0
_PATIENCE_PER_OBJECT = 0.005  # A large namespace takes many pages to list.
_ZERO = Quantity(0)


class Count(NamedTuple):
    used: Amounts
    expires: datetime | None
    """When it changes with no event to say so."""


def usage(
    quota: ResourceQuota, names: Sequence[str], objects: Sequence[Resource], now: datetime
) -> Amounts:
    charged = [charges(obj, now) for obj in objects if in_scope(obj, quota)]
    return {name: sum((c[name] for c in charged if name in c), _ZERO) for name in names}


def status_of(quota: ResourceQuota, counted: Amounts) -> ResourceQuotaStatus:
    """What was not counted keeps its last value, or its absence, at which admission refuses."""
    used = {**quota.status.used, **counted}
    hard = quota.spec.hard
    return quota.status.replace(hard=hard, used={n: used[n] for n in hard if n in used})


async def count(
    quota: ResourceQuota, names: Sequence[str], informer: SharedInformer[Any], now: datetime
) -> Count:
    """Admission charges an object before the cache has it, so a count that is lower than the
    quota's is taken again, once the cache has caught up with the server. That may time out."""
    objects = informer.store.list(namespace=quota.namespace)
    found = await _count(quota, names, objects, now)
    if any(amount < quota.status.used.get(name, _ZERO) for name, amount in found.used.items()):
        async with asyncio.timeout(_PATIENCE + _PATIENCE_PER_OBJECT * len(objects)):
            await informer.catch_up(namespace=quota.namespace)
        return await _count(quota, names, informer.store.list(namespace=quota.namespace), now)
    return found


async def _count(
    quota: ResourceQuota, names: Sequence[str], objects: Sequence[Resource], now: datetime
) -> Count:
    parts: list[Amounts] = [dict.fromkeys(names, _ZERO)]
    ends: list[datetime] = []
    for start in range(0, len(objects), _SLICE):
        some = objects[start : start + _SLICE]
        parts.append(usage(quota, names, some, now))
        ends += [end for obj in some if (end := written_off_at(obj)) and end > now]
        await asyncio.sleep(0)
    return Count(added(parts), min(ends, default=None))
