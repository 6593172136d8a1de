"""Counting what one quota covers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from weakref import WeakValueDictionary

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.per_version import per_version
from kcm_controllers.policy.pod_resources import Amounts
from kcm_controllers.policy.resourcequota.charges import METERED, charges, kind_of, written_off_at
from kcm_controllers.policy.resourcequota.scopes import Traits, in_scope, traits_of
from pyinformer.api import Quantity, Resource, equivalent
from pyinformer.api.core.v1 import ResourceQuota, ResourceQuotaStatus
from pyinformer.runtime import Pacer

_BYTES_PER_AMOUNT = 50
_ZERO = Quantity(0)


class Count(NamedTuple):
    used: Amounts
    expires: datetime | None
    """When it changes with no event to say so."""


@dataclass(frozen=True, eq=False)
class Charge:
    """Objects that are charged alike, such as replicas, share one."""

    amounts: Amounts
    traits: Traits
    until: datetime | None


_CHARGES = WeakValueDictionary[object, Charge]()


def size_of(obj: Resource) -> int:
    """Roughly how many amounts it could hold."""
    return len(obj.to_json()) // _BYTES_PER_AMOUNT


@per_version
def _known_charge(_: Resource) -> list[Charge]:
    return []


def charge_of(obj: Resource, now: datetime) -> Charge:
    known = _known_charge(obj)
    if not known or (known[0].until and now >= known[0].until):
        amounts, traits, end = charges(obj, now), traits_of(obj), written_off_at(obj)
        charge = Charge(amounts, traits, end if end and end > now else None)
        # The text keeps each amount's notation, which equality ignores.
        key = traits, charge.until, *amounts, *map(str, amounts.values())
        known[:] = [_CHARGES.setdefault(key, charge)]
    return known[0]


async def _alike(objects: Sequence[Resource], now: datetime) -> Counter[Charge]:
    if objects and kind_of(objects[0].resource_type) not in METERED:
        return Counter({charge_of(objects[0], now): len(objects)})
    pacer, found = Pacer(), []
    for obj in objects:
        if pacer.due():
            await pacer.pause()
        if (known := _known_charge(obj)) and known[0].until is None:
            found.append(known[0])
        else:
            found.append(await decide(size_of(obj), charge_of, obj, now))
    return Counter(found)


async def count(
    quota: ResourceQuota, names: Sequence[str], objects: Sequence[Resource], now: datetime
) -> Count:
    """`objects` are of one kind. Only those that have changed since any count are read."""
    used = dict.fromkeys(names, _ZERO)
    covered: dict[Traits, bool] = {}
    ends = []
    async for charge, times in Pacer().each((await _alike(objects, now)).items()):
        if charge.traits not in covered:
            covered[charge.traits] = await decide(size_of(quota), in_scope, charge.traits, quota)
        if covered[charge.traits]:
            for name in charge.amounts.keys() & used.keys():
                used[name] += charge.amounts[name] * times
            ends += [charge.until] if charge.until else []
    return Count(used, min(ends, default=None))


def status_of(quota: ResourceQuota, counted: Amounts) -> ResourceQuotaStatus | None:
    """None if it is the same. What was not counted keeps its last value, or its absence, at which
    admission refuses."""
    used = {**quota.status.used, **counted}
    hard = quota.spec.hard
    status = quota.status.replace(hard=hard, used={n: used[n] for n in hard if n in used})
    return None if equivalent(status, quota.status) else status
