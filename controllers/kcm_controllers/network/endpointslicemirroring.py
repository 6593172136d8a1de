"""Copies the Endpoints that users write, for Services without a selector, into EndpointSlices."""

from collections import defaultdict
from collections.abc import Iterable

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.notices import Notice, Notices
from kcm_controllers.network import slices, subsets
from kcm_controllers.network.addresses import Address, canonical_ip, family_of
from kcm_controllers.network.backends import TRIGGER_TIME
from kcm_controllers.network.packing import Group
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import Endpoints, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.client import Conflict, KubernetesError
from pyinformer.workqueue import ExponentialRateLimiter

_MANAGED = slices.ManagedSlices("endpointslicemirroring-controller.k8s.io")
_SKIP = "endpointslice.kubernetes.io/skip-mirror"
_NOT_COPIED = (TRIGGER_TIME, "kubectl.kubernetes.io/last-applied-configuration")


def is_mirrored(endpoints: Endpoints, service: Service | None) -> bool:
    return (
        service is not None
        and not service.spec.selector
        and endpoints.metadata.labels.get(_SKIP) != "true"
        and subsets.LEADER_RECORD not in endpoints.metadata.annotations
    )


def _addresses(endpoints: Endpoints, limit: int) -> tuple[dict[Group, list[Address]], list[Notice]]:
    wanted: dict[Group, list[Address]] = {}
    invalid = surplus = 0
    for ports, addresses in subsets.grouped(subsets.listed(endpoints)).items():
        valid = [(each, ip) for each in addresses if (ip := canonical_ip(each.ip))]
        invalid += len(addresses) - len(valid)
        surplus += len(valid[limit:])
        by_family: dict[str, list[Address]] = defaultdict(list)
        for address, ip in valid[:limit]:
            by_family[family_of(ip)].append(address._replace(ip=ip))
        wanted |= {(family, ports): alike for family, alike in by_family.items()}
    notices = []
    if invalid:
        message = f"Skipped {invalid} invalid IP addresses when mirroring to EndpointSlices"
        notices.append(Notice("InvalidIPAddress", message))
    if surplus:
        message = (
            f"A max of {limit} addresses can be mirrored to EndpointSlices per Endpoints subset. "
            f"{surplus + invalid} addresses were skipped"
        )
        notices.append(Notice("TooManyAddressesToMirror", message))
    return wanted, notices


def mirror(
    endpoints: Endpoints, existing: Iterable[EndpointSlice], limit: int
) -> tuple[slices.Changes, list[Notice]]:
    """Plans one slice for each subset and IP family, with the subset's first `limit` addresses."""
    wanted, notices = _addresses(endpoints, limit)
    drafts, unwanted = slices.drafts_for(endpoints, wanted, existing, limit)
    labels = {**endpoints.metadata.labels, **_MANAGED.labels(endpoints)}
    copied = {k: v for k, v in endpoints.metadata.annotations.items() if k not in _NOT_COPIED}
    changes = slices.changes_for(
        endpoints, drafts, unwanted, labels, lambda _: copied, compare_annotations=True
    )
    return changes, notices


def _selection_changed(old: Service | None, new: Service | None) -> bool:
    return old is None or new is None or bool(old.spec.selector) != bool(new.spec.selector)


class EndpointSliceMirroringController(Controller[Endpoints]):
    def __init__(self, max_per_subset: int = 1000, batch_period: float = 0) -> None:
        services = Watch(Service, lambda service, _: [service.key], when=_selection_changed)
        super().__init__(
            Endpoints,
            name="endpoint-slice-mirroring-controller",
            watches=[services, _MANAGED.watch(batch_period)],
            indexes=[slices.SLICE_INDEX],
            rate_limiter=ExponentialRateLimiter(1, 100),
        )
        self._max_per_subset = max_per_subset
        self._notices = Notices()

    async def reconcile(self, endpoints: Endpoints, ctx: Context) -> None:
        key = endpoints.key
        if not is_mirrored(endpoints, ctx.caches[Service].get(key)):
            return await self.deleted(key, ctx)
        existing = _MANAGED.of(key, ctx.caches)
        size = subsets.size_of(endpoints) + slices.size_of(existing)
        changes, notices = await decide(size, mirror, endpoints, existing, self._max_per_subset)
        self._notices.post(endpoints, notices, ctx, wrote=bool(changes))
        try:
            await slices.apply_changes(changes, ctx)
        except KubernetesError as error:
            if not isinstance(error, Conflict):
                message = f"Error updating EndpointSlices for Endpoints {key}: {error}"
                ctx.event(endpoints, "FailedToUpdateEndpointSlices", message, warning=True)
            raise

    async def deleted(self, key: str, ctx: Context) -> None:
        self._notices.forget(key)
        await slices.apply_changes(slices.Changes(delete=_MANAGED.of(key, ctx.caches)), ctx)
