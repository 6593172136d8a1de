"""Keeps an Endpoints object for each Service that has a selector."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import delete_if, get_named, retry_live
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.network import backends, subsets
from kcm_controllers.network.addresses import Address, Ports
from kcm_controllers.network.backends import TriggerTimes, with_trigger_time
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import Endpoints, Pod, Service
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Conflict, KubernetesError
from pyinformer.runtime import BackgroundTask, Caches, Pacer, TaskContext

_NAME = "endpoint-controller"
_MANAGED_BY = "endpoints.kubernetes.io/managed-by"
_OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"
_MAX_ADDRESSES = 1000


def _pod_addresses(service: Service, pods: Iterable[Pod]) -> Iterator[tuple[Ports, Address]]:
    family, ports_of = backends.families_of(service)[0], backends.port_finder(service)
    for pod in pods:
        backend = backends.backend_of(pod)
        if backend.terminating and not service.spec.publish_not_ready_addresses:
            continue
        if family in backend.ips and ((ports := ports_of(pod)) or not service.spec.ports):
            yield ports, backend.address(service, family)


def next_endpoints(
    service: Service, pods: Iterable[Pod], current: Endpoints | None, triggered: datetime | None
) -> Endpoints | None:
    """Returns the Endpoints to write, or None if `current` is the same apart from order."""
    complete = subsets.grouped(_pod_addresses(service, pods))
    wanted = subsets.limited(complete, _MAX_ADDRESSES)
    over_capacity = None if wanted == complete else "truncated"
    labels = backends.inherited_labels(service) | {_MANAGED_BY: _NAME}
    if current is None:
        current = Endpoints(metadata=ObjectMeta(name=service.name, namespace=service.namespace))
    elif (
        current.metadata.labels == labels
        and current.metadata.annotations.get(_OVER_CAPACITY) == over_capacity
        and subsets.is_listed(wanted, current)
    ):
        return None
    annotations = with_trigger_time(current.metadata.annotations, triggered)
    annotations.pop(_OVER_CAPACITY, None)
    if over_capacity:
        annotations[_OVER_CAPACITY] = over_capacity
    metadata = current.metadata.replace(labels=labels, annotations=annotations)
    return current.replace(metadata=metadata, subsets=subsets.written(wanted))


def _service_key(endpoints: Endpoints, caches: Caches) -> list[str]:
    return [endpoints.key] if endpoints.key in caches[Service] else []


class EndpointController(Controller[Service]):
    def __init__(self, batch_period: float = 0) -> None:
        deletions = Watch(Endpoints, _service_key, when=lambda _, new: new is None)
        super().__init__(
            Service,
            name=_NAME,
            watches=[backends.pod_watch(batch_period), deletions],
            indexes=backends.SERVICES.indexes,
        )
        self._trigger_times = TriggerTimes()

    async def reconcile(self, service: Service, ctx: Context) -> None:
        if backends.selector_of(service) is None:
            return
        pods = await backends.pods_of(service, ctx.caches)
        triggered = self._trigger_times.advance(service, pods)
        write = partial(self._write, service, pods, triggered, ctx)
        if (current := ctx.caches[Endpoints].get(service.key)) is None:
            await write(None)
        else:
            await retry_live(ctx.client, current, write)

    async def _write(
        self,
        service: Service,
        pods: Sequence[Pod],
        triggered: datetime | None,
        ctx: Context,
        current: Endpoints | None,
    ) -> None:
        size = backends.size_of(service, pods) + (subsets.size_of(current) if current else 0)
        wanted = await decide(size, next_endpoints, service, pods, current, triggered)
        if wanted is None:
            return
        try:
            await (ctx.client.replace(wanted) if current else ctx.client.create(wanted))
        except (Conflict, AlreadyExists):
            raise
        except KubernetesError as error:
            if namespace_is_terminating(error):
                return
            reason, failure = (
                ("FailedToUpdateEndpoint", "Failed to update endpoint")
                if current
                else ("FailedToCreateEndpoint", "Failed to create endpoint for service")
            )
            ctx.event(wanted, reason, f"{failure} {service.key}: {error}", warning=True)
            raise

    async def deleted(self, key: str, ctx: Context) -> None:
        self._trigger_times.forget(key)
        if (leftover := ctx.caches[Endpoints].get(key)) is None:
            return
        if await get_named(ctx.client, Service, leftover.name, leftover.namespace) is None:
            await delete_if(ctx.client, leftover, lambda _: True)


class LeftoverEndpointsCheck(BackgroundTask):
    """Queues for deletion the Endpoints that have no Service.

    The check runs only at the start, because later a user may create Endpoints before their
    Service.
    """

    def __init__(self) -> None:
        super().__init__(name="leftover-endpoints", reads=[Endpoints, Service])

    async def run(self, ctx: TaskContext) -> None:
        async for endpoints in Pacer().each(ctx.caches[Endpoints].list()):
            is_lock = subsets.LEADER_RECORD in endpoints.metadata.annotations
            if not is_lock and endpoints.key not in ctx.caches[Service]:
                ctx.enqueue(_NAME, endpoints.key)
