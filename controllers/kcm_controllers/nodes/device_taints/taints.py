"""Which devices are tainted, and when a claim's pods must go because of that.

A taint comes from the device's entry in a ResourceSlice, or from a DeviceTaintRule that selects it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from kcm_controllers.common.per_version import per_version
from kcm_controllers.common.resource_claims import is_pod, names_claim
from pyinformer import Index
from pyinformer.api.core.v1 import Pod
from pyinformer.api.resource.v1 import (
    DeviceTaint,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    ResourceSliceSpec,
)
from pyinformer.runtime import Caches

EVICTING = "NoExecute"

Source = ResourceSlice | DeviceTaintRule
Selection = tuple[str | None, str | None, str | None]
"""A driver, a pool and a device's name. None stands for any."""


class Toleration(msgspec.Struct, rename="camel", gc=False):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Allocated(msgspec.Struct, gc=False):
    """A device that a claim holds. It is decoded from JSON, since most claims need no more."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    tolerations: list[Toleration] | None = None


class _Devices(msgspec.Struct, gc=False):
    results: list[Allocated] | None = None


_decode_devices = msgspec.json.Decoder(_Devices).decode


@per_version
def devices_of(claim: ResourceClaim) -> list[Allocated]:
    allocation = claim.status.allocation
    return _decode_devices(allocation.devices.to_json()).results or [] if allocation else []


@per_version
def _taints_by_device(spec: ResourceSliceSpec) -> Mapping[str, Sequence[DeviceTaint]]:
    if EVICTING.encode() not in spec.to_json():
        return {}
    found = {d.name: [t for t in d.taints if t.effect == EVICTING] for d in spec.devices}
    return {name: taints for name, taints in found.items() if taints}


def pool_of(each: ResourceSlice) -> tuple[str, str]:
    return each.spec.driver, each.spec.pool.name


def has_taints(each: ResourceSlice) -> bool:
    return bool(_taints_by_device(each.spec))


def has_unknown_selectors(rule: DeviceTaintRule) -> bool:
    """Up to 1.34, a rule may also select by a DeviceClass or CEL, which kcm cannot evaluate."""
    selector = rule.spec.device_selector
    given = selector.to_dict() if selector is not None else {}
    return any(value for name, value in given.items() if name not in ("driver", "pool", "device"))


@per_version
def selection_of(rule: DeviceTaintRule) -> Selection | None:
    """Returns None if the rule selects nothing."""
    if (selector := rule.spec.device_selector) is None or has_unknown_selectors(rule):
        return None
    return selector.driver, selector.pool, selector.device


def selects(selection: Selection, *names: str) -> bool:
    """`names` are a driver and a pool, and may go on to a device."""
    return all(wanted in (None, name) for wanted, name in zip(selection, names, strict=False))


def _evicting_selection(rule: DeviceTaintRule) -> list[Selection]:
    selection = selection_of(rule)
    return [selection] if selection and rule.spec.taint.effect == EVICTING else []


CLAIMS_BY_POOL = Index(
    ResourceClaim, "by-pool", lambda claim: {(d.driver, d.pool) for d in devices_of(claim)}
)
SLICES_BY_POOL = Index(ResourceSlice, "by-pool", lambda each: [pool_of(each)])
TAINTED_SLICES = Index(
    ResourceSlice, "tainted", lambda each: [pool_of(each)] if has_taints(each) else []
)


def rule_index(kind: type[DeviceTaintRule]) -> Index[DeviceTaintRule]:
    return Index(kind, "evicting", _evicting_selection)


def current_slices(pool: tuple[str, str], caches: Caches) -> list[ResourceSlice]:
    """Only the slices of a pool's highest generation describe its devices."""
    slices = caches[ResourceSlice].by_index(SLICES_BY_POOL.name, pool)
    newest = max((each.spec.pool.generation for each in slices), default=0)
    return [each for each in slices if each.spec.pool.generation == newest]


def taints_in(source: Source, device: Allocated) -> Sequence[DeviceTaint]:
    """Returns the evicting taints that a rule, or a slice of its pool, gives the device."""
    if isinstance(source, ResourceSlice):
        return _taints_by_device(source.spec).get(device.device, ())
    names = device.driver, device.pool, device.device
    return [source.spec.taint for each in _evicting_selection(source) if selects(each, *names)]


def deadline(taint: DeviceTaint, device: Allocated) -> float | None:
    """Returns the Unix time at which the taint evicts the device's users, or None for never.

    As in the Go binary, only a toleration that names the effect NoExecute counts.
    """
    limits = [
        each.toleration_seconds
        for each in device.tolerations or ()
        if each.effect == EVICTING
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
    ]
    if None in limits:
        return None
    tolerated = max(0, min((each or 0 for each in limits), default=0))
    return (taint.time_added.timestamp() if taint.time_added else 0) + tolerated


class Cause(NamedTuple):
    """One taint on one of a claim's devices."""

    deadline: float
    claim: ResourceClaim
    device: Allocated
    source: Source


def causes_of(
    claim: ResourceClaim, rules: Index[DeviceTaintRule] | None, caches: Caches
) -> Iterator[Cause]:
    has_rules = rules is not None and len(caches[rules.kind]) > 0
    for device in devices_of(claim):
        sources: list[Source] = []
        pool = device.driver, device.pool
        if caches[ResourceSlice].count_by_index(TAINTED_SLICES.name, pool):
            sources += current_slices(pool, caches)
        if rules is not None and has_rules:
            for selection in itertools.product(*((name, None) for name in (*pool, device.device))):
                sources += caches[rules.kind].by_index(rules.name, selection)
        for source in sources:
            for taint in taints_in(source, device):
                if (moment := deadline(taint, device)) is not None:
                    yield Cause(moment, claim, device, source)


def claims_selected(selection: Selection, caches: Caches) -> Iterator[ResourceClaim]:
    """Yields the claims that hold a device in a pool that is selected, some more than once."""
    claims = caches[ResourceClaim]
    for pool in claims.index_values(CLAIMS_BY_POOL.name):
        if isinstance(pool, tuple) and selects(selection, *pool):
            yield from claims.by_index(CLAIMS_BY_POOL.name, pool)


def consumer_keys(claim: ResourceClaim) -> list[str]:
    return [f"{claim.namespace}/{each.name}" for each in claim.status.reserved_for if is_pod(each)]


def uses(pod: Pod, claim: ResourceClaim) -> bool:
    """The pod must be scheduled and name the claim, and the claim must be reserved for it."""
    is_reserved = any(each.uid == pod.uid for each in claim.status.reserved_for)
    return is_reserved and bool(pod.spec.node_name) and names_claim(pod, claim)
