"""Copies the Endpoints that users write, for Services without a selector, into EndpointSlices."""

from collections import defaultdict
from collections.abc import Iterable

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.metrics import MILLISECONDS_UP, histogram
from kcm_controllers.common.notices import Notice, Notices
from kcm_controllers.network import slices, subsets
from kcm_controllers.network.addresses import Address, canonical_ip, family_of
from kcm_controllers.network.backends import TRIGGER_TIME
from kcm_controllers.network.packing import Group
from kcm_controllers.network.slice_metrics import PER_SYNC, Size, SliceMetrics
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import Endpoints, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.client import Conflict, KubernetesError
from pyinformer.workqueue import ExponentialRateLimiter

_MANAGED = slices.ManagedSlices("endpointslicemirroring-controller.k8s.io")
_SKIP = "endpointslice.kubernetes.io/skip-mirror"
_NOT_COPIED = (TRIGGER_TIME, "kubectl.kubernetes.io/last-applied-configuration")

_PREFIX = "endpoint_slice_mirroring_controller"
_METRICS = SliceMetrics(_PREFIX)
_UPDATED = histogram(
    f"{_PREFIX}_endpoints_updated_per_sync", "Endpoints that a sync changed.", bounds=PER_SYNC
)
_SKIPPED = histogram(
    f"{_PREFIX}_addresses_skipped_per_sync", "Invalid and surplus addresses.", bounds=PER_SYNC
)
_SECONDS = histogram(
    f"{_PREFIX}_endpoints_sync_duration", "The seconds that a sync took.", bounds=MILLISECONDS_UP
)


def is_mirrored(endpoints: Endpoints, service: Service | None) -> bool:
    return (
        service is not None
        and not service.spec.selector
        and endpoints.metadata.labels.get(_SKIP) != "true"
        and subsets.LEADER_RECORD not in endpoints.metadata.annotations
    )


def _addresses(
    endpoints: Endpoints, limit: int
) -> tuple[dict[Group, list[Address]], list[Notice], int]:
    """Returns the addresses to mirror, and warnings about the others and their number."""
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
    return wanted, notices, invalid + surplus


def mirror(
    endpoints: Endpoints, existing: Iterable[EndpointSlice], limit: int
) -> tuple[slices.Changes, list[Notice], int]:
    """Plans one slice for each subset and IP family, with the subset's first `limit` addresses."""
    wanted, notices, skipped = _addresses(endpoints, limit)
    drafts, unwanted = slices.drafts_for(endpoints, wanted, existing, limit)
    labels = {**endpoints.metadata.labels, **_MANAGED.labels(endpoints)}
    copied = {k: v for k, v in endpoints.metadata.annotations.items() if k not in _NOT_COPIED}
    changes = slices.changes_for(
        endpoints, drafts, unwanted, labels, lambda _: copied, compare_annotations=True
    )
    return changes._replace(size=Size.of(drafts, limit)), notices, skipped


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
        self._owners = slices.OwnerCheck()

    async def reconcile(self, endpoints: Endpoints, ctx: Context) -> None:
        with _SECONDS.labels().time():
            await self._sync(endpoints, ctx)

    async def _sync(self, endpoints: Endpoints, ctx: Context) -> None:
        key = endpoints.key
        if not is_mirrored(endpoints, ctx.caches[Service].get(key)):
            return await self.deleted(key, ctx)
        owner, existing = await self._owners.current(endpoints, _MANAGED.of(key, ctx.caches), ctx)
        if owner is None:
            return None
        size = subsets.size_of(endpoints) + slices.size_of(existing)
        limit = self._max_per_subset
        changes, notices, skipped = await decide(size, mirror, owner, existing, limit)
        _METRICS.count_sync(key, changes.size, changes.turnover)
        _UPDATED.labels().observe(changes.turnover.updated)
        _SKIPPED.labels().observe(skipped)
        self._notices.post(endpoints, notices, ctx, wrote=bool(changes))
        try:
            await slices.apply_changes(changes, ctx, _METRICS)
        except KubernetesError as error:
            if not isinstance(error, Conflict):
                message = f"Error updating EndpointSlices for Endpoints {key}: {error}"
                ctx.event(endpoints, "FailedToUpdateEndpointSlices", message, warning=True)
            raise

    async def deleted(self, key: str, ctx: Context) -> None:
        self._notices.forget(key)
        self._owners.forget(key)
        _METRICS.forget(key)
        unwanted = slices.Changes(delete=_MANAGED.of(key, ctx.caches))
        await slices.apply_changes(unwanted, ctx, _METRICS)
