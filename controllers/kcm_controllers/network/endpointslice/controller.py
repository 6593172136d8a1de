"""The EndpointSlice controller's watches and writes. `plan` decides what to write."""

from collections.abc import Iterable
from typing import NamedTuple

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.notices import Notices
from kcm_controllers.network import backends, slices
from kcm_controllers.network.backends import TriggerTimes
from kcm_controllers.network.endpointslice import hints, metrics
from kcm_controllers.network.endpointslice.plan import MANAGED, ClusterInfo, plan
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api.core.v1 import Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.client import Conflict, KubernetesError
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

_MAX_WARNINGS = 3
_AUTOMATIC = Index(Service, "automatic-hints", lambda s: [True] if hints.is_automatic(s) else [])


class _Inputs(NamedTuple):
    """What a sync was based on, by the objects' versions."""

    service: str
    pods: list[str]
    shares: hints.Shares | None
    slices: dict[str, str]


def _versions(found: Iterable[EndpointSlice]) -> dict[str, str]:
    return {each.name: each.resource_version for each in found}


def _capacity_changed(old: Node | None, new: Node | None) -> bool:
    return hints.capacity_of(old) != hints.capacity_of(new)


def _warn(service: Service, failure: object, ctx: Context) -> None:
    message = f"Error updating Endpoint Slices for Service {service.key}: {failure}"
    ctx.event(service, "FailedToUpdateEndpointSlices", message, warning=True)


class EndpointSliceController(Controller[Service]):
    def __init__(
        self, per_slice: int = 100, batch_period: float = 0, *, knows_prefer_same: bool = True
    ) -> None:
        super().__init__(
            Service,
            name="endpoint-slice-controller",
            watches=[
                backends.pod_watch(batch_period),
                MANAGED.watch(batch_period),
                Watch(Node, self._services_with_auto_hints, when=_capacity_changed),
                Watch(Node, self._services_awaiting, when=lambda old, _: old is None),
            ],
            indexes=[*backends.SERVICES.indexes, slices.SLICE_INDEX, _AUTOMATIC],
            rate_limiter=ExponentialRateLimiter(1, 1000),
        )
        self._per_slice = per_slice
        self._knows_prefer_same = knows_prefer_same
        self._trigger_times = TriggerTimes()
        self._notices = Notices()
        self._owners = slices.OwnerCheck()
        self._shares: hints.Shares | None = None
        self._missing_nodes: dict[str, set[str]] = {}
        self._just_written: dict[str, _Inputs] = {}

    def _services_with_auto_hints(self, _: Node, caches: Caches) -> list[str]:
        """Drops the cached zone shares, and returns the Services that depend on them."""
        self._shares = None
        return [service.key for service in caches[Service].by_index(_AUTOMATIC.name, True)]

    def _services_awaiting(self, node: Node, _: Caches) -> list[str]:
        return [key for key, missing in self._missing_nodes.items() if node.name in missing]

    async def reconcile(self, service: Service, ctx: Context) -> None:
        try:
            await self._sync(service, ctx)
        except Exception as error:
            metrics.SYNCS.labels("stale" if isinstance(error, Conflict) else "error").value += 1
            raise
        metrics.SYNCS.labels("success").value += 1

    async def _sync(self, service: Service, ctx: Context) -> None:
        key, nodes = service.key, ctx.caches[Node]
        if backends.selector_of(service) is None:
            await self.deleted(key, ctx)
            return
        pods = await backends.pods_of(service, ctx.caches)
        if self._shares is None and hints.is_automatic(service):
            self._shares = hints.shares_of(nodes.list())
        owner, existing = await self._owners.current(service, MANAGED.of(key, ctx.caches), ctx)
        if owner is None:
            return
        pod_versions = [pod.resource_version for pod in pods]
        inputs = _Inputs(service.resource_version, pod_versions, self._shares, _versions(existing))
        if self._just_written.pop(key, None) == inputs:
            return  # Only the last sync's own writes have happened since.
        changes, notices, nodeless = await decide(
            backends.size_of(service, pods) + slices.size_of(existing),
            plan,
            owner,
            pods,
            existing,
            ClusterInfo(nodes.get, self._shares or {}, self._per_slice, self._knows_prefer_same),
            self._trigger_times.advance(service, pods),
            self._notices.standing(key),
        )
        metrics.count_plan(service, changes)
        self._await_nodes(service, nodeless, ctx)
        self._notices.post(service, notices, ctx, wrote=bool(changes))
        try:
            written = await slices.apply_changes(changes, ctx, metrics.SLICES)
        except KubernetesError as error:
            if not isinstance(error, Conflict):
                _warn(service, error, ctx)
            raise
        if written and not nodeless and not changes.delete:
            self._just_written[key] = inputs._replace(slices=inputs.slices | _versions(written))

    def _await_nodes(self, service: Service, nodeless: list[Pod], ctx: Context) -> None:
        """Remembers which nodes are missing, and warns about the first few new ones."""
        reported = self._missing_nodes.pop(service.key, set())
        if not (missing := {pod.spec.node_name: pod.name for pod in reversed(nodeless)}):
            return
        self._missing_nodes[service.key] = set(missing)
        # The node appeared while the plan was being computed.
        if any(node in ctx.caches[Node] for node in missing):
            ctx.requeue_after(0)
        for node in sorted(missing.keys() - reported)[:_MAX_WARNINGS]:
            skipped = f"skipping Pod {missing[node]} for Service {service.key}"
            _warn(service, f"{skipped}: Node {node} Not Found", ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        """Drops the Service's state. The garbage collector deletes its slices."""
        metrics.forget(key)
        self._trigger_times.forget(key)
        self._notices.forget(key)
        self._owners.forget(key)
        self._missing_nodes.pop(key, None)
        self._just_written.pop(key, None)
