"""Computes a pod's total resource requests and limits."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from kcm_controllers.common.pods import is_sidecar
from pyinformer.api import Quantity, find_condition
from pyinformer.api.core.v1 import Container, ContainerStatus, Pod

Amounts = Mapping[str, Quantity]


class Sizing(NamedTuple):
    """The gates InPlacePodVerticalScaling and PodLevelResources."""

    resizes: bool = True
    pod_level: bool = True


USUAL_SIZING = Sizing()


def added(parts: Iterable[Amounts]) -> dict[str, Quantity]:
    total: dict[str, Quantity] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total[name] + amount if name in total else amount
    return total


def _largest(parts: Iterable[Amounts]) -> dict[str, Quantity]:
    largest: dict[str, Quantity] = {}
    for part in parts:
        largest |= {name: max(largest.get(name, amount), amount) for name, amount in part.items()}
    return largest


def _peak(
    pod: Pod,
    from_spec: Callable[[Container], Amounts],
    from_status: Callable[[ContainerStatus], Amounts],
    sizing: Sizing,
) -> dict[str, Quantity]:
    """Returns the most that the pod's containers use at any one time.

    An init container runs alongside the sidecars listed before it. During a resize, a container
    counts for the larger of its spec and its status, unless the resize is infeasible.
    """
    status = pod.status
    statuses = (
        (*status.container_statuses, *status.init_container_statuses) if sizing.resizes else ()
    )
    actual_sizes = {each.name: from_status(each) for each in statuses if each.resources is not None}
    pending = find_condition(pod.status.conditions, "PodResizePending") if actual_sizes else None

    def size(container: Container) -> Amounts:
        if (actual := actual_sizes.get(container.name)) is None:
            return from_spec(container)
        refused = pending is not None and pending.reason == "Infeasible"
        return actual if refused else _largest([from_spec(container), actual])

    sidecars: dict[str, Quantity] = {}
    starting = []
    for container in pod.spec.init_containers:
        # A resource that an init container does not name cannot peak while that container runs.
        own = size(container) if is_sidecar(container) else from_spec(container)
        with_sidecars = added([own, {name: sidecars[name] for name in own if name in sidecars}])
        if is_sidecar(container):
            sidecars |= with_sidecars
        else:
            starting.append(with_sidecars)
    return _largest([added([*map(size, pod.spec.containers), sidecars]), *starting])


def _actual_requests(status: ContainerStatus) -> Amounts:
    applied = status.resources.requests if status.resources else {}
    return _largest([applied, status.allocated_resources])


def pod_requests(pod: Pod, sizing: Sizing = USUAL_SIZING) -> dict[str, Quantity]:
    peak = _peak(pod, lambda container: container.resources.requests, _actual_requests, sizing)
    own = pod.spec.resources.requests if pod.spec.resources and sizing.pod_level else {}
    return added([{**peak, **own}, pod.spec.overhead])


def pod_limits(pod: Pod, sizing: Sizing = USUAL_SIZING) -> dict[str, Quantity]:
    """Returns the pod's limits. Overhead is added only to resources that have a limit."""
    peak = _peak(
        pod,
        lambda container: container.resources.limits,
        lambda status: status.resources.limits if status.resources else {},
        sizing,
    )
    own = pod.spec.resources.limits if pod.spec.resources and sizing.pod_level else {}
    limits = {**peak, **own}
    return added([limits, {n: extra for n, extra in pod.spec.overhead.items() if limits.get(n)}])
