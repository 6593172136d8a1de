"""Which kinds count towards each resource in a quota, given the feature gates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kcm_controllers.common.per_version import per_version
from kcm_controllers.policy.pod_resources import USUAL_SIZING, Sizing
from kcm_controllers.policy.resourcequota.evaluators import (
    BY_DEVICE_CLASS,
    DEVICE_CLAIMS,
    DEVICES,
    PODS,
    Kind,
    is_extended,
    kind_charged,
)
from pyinformer.api.core.v1 import ResourceQuota, ResourceQuotaSpec


class Sources(NamedTuple):
    names: Mapping[tuple[Kind, ...], Sequence[str]]
    """A quota's resource names, by the kinds that they count. Only extended resources have two."""
    kinds: frozenset[Kind]


@per_version
def _known_sources(_: ResourceQuotaSpec) -> dict["Metering", Sources]:
    return {}


class Metering(NamedTuple):
    """The feature gates that change what a quota counts."""

    sizing: Sizing = USUAL_SIZING
    devices: bool = True
    """Whether the devices in ResourceClaims count."""
    extended_devices: bool = False
    """Whether they also count towards the extended resources that their classes stand for."""

    def sources(self, quota: ResourceQuota) -> Sources:
        if (found := (known := _known_sources(quota.spec)).get(self)) is None:
            names: dict[tuple[Kind, ...], list[str]] = {}
            # Reading `spec.hard` would parse each amount.
            for name in quota.spec.to_dict().get("hard") or ():
                if kinds := self._kinds_charged(name):
                    names.setdefault(kinds, []).append(name)
            found = known[self] = Sources(names, frozenset(k for each in names for k in each))
        return found

    def _kinds_charged(self, name: str) -> tuple[Kind, ...]:
        if self.extended_devices and (is_extended(name) or name.startswith(BY_DEVICE_CLASS)):
            return PODS, DEVICE_CLAIMS
        kind = kind_charged(name)
        return (kind,) if kind and (self.devices or not name.endswith(DEVICES)) else ()
