"""What a pod requests as a whole, and what it is limited to."""

from collections.abc import Callable, Iterable, Mapping

from kcm_controllers.common.pods import is_sidecar
from pyinformer.api import Quantity, find_condition
from pyinformer.api.core.v1 import Container, ContainerStatus, Pod

Amounts = Mapping[str, Quantity]


def added(parts: Iterable[Amounts]) -> dict[str, Quantity]:
    total: dict[str, Quantity] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total[name] + amount if name in total else amount
    return total


def _largest(parts: Iterable[Amounts]) -> dict[str, Quantity]:
    most: dict[str, Quantity] = {}
    for part in parts:
        most |= {name: max(most.get(name, amount), amount) for name, amount in part.items()}
    return most


def _peak(
    pod: Pod,
    wanted: Callable[[Container], Amounts],
    held: Callable[[ContainerStatus], Amounts],
) -> dict[str, Quantity]:
    """The most at any time: an init container runs beside the sidecars that precede it.

    During a resize a container counts for the larger of its two sizes, unless the node has
    refused the new one.
    """
    statuses = *pod.status.container_statuses, *pod.status.init_container_statuses
    holdings = {each.name: held(each) for each in statuses if each.resources is not None}
    pending = find_condition(pod.status.conditions, "PodResizePending") if holdings else None

    def size(container: Container) -> Amounts:
        if (holding := holdings.get(container.name)) is None:
            return wanted(container)
        refused = pending is not None and pending.reason == "Infeasible"
        return holding if refused else _largest([wanted(container), holding])

    sidecars: dict[str, Quantity] = {}
    starting = []
    for container in pod.spec.init_containers:
        # What a container does not name cannot peak while it starts.
        own = size(container) if is_sidecar(container) else wanted(container)
        beside = added([own, {name: sidecars[name] for name in own if name in sidecars}])
        if is_sidecar(container):
            sidecars |= beside
        else:
            starting.append(beside)
    return _largest([added([*map(size, pod.spec.containers), sidecars]), *starting])


def _held_requests(status: ContainerStatus) -> Amounts:
    applied = status.resources.requests if status.resources else {}
    return _largest([applied, status.allocated_resources])


def pod_requests(pod: Pod) -> dict[str, Quantity]:
    peak = _peak(pod, lambda container: container.resources.requests, _held_requests)
    own = pod.spec.resources.requests if pod.spec.resources else {}
    return added([{**peak, **own}, pod.spec.overhead])


def pod_limits(pod: Pod) -> dict[str, Quantity]:
    """Overhead adds to a limit, and makes none."""
    peak = _peak(
        pod,
        lambda container: container.resources.limits,
        lambda status: status.resources.limits if status.resources else {},
    )
    limits = {**peak, **(pod.spec.resources.limits if pod.spec.resources else {})}
    return added([limits, {n: extra for n, extra in pod.spec.overhead.items() if limits.get(n)}])
