"""Cases that aim at the controllers of Endpoints and EndpointSlices."""

from contextlib import suppress
from ipaddress import IPv4Address
from typing import Any

from benchmarks.rough.case import Case, Scene, pod_template, unique_name
from pyinformer.api.core.v1 import Endpoints, Node, Pod, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.client import AlreadyExists

_HTTP = [{"name": "http", "port": 80}]


def _ip(number: int) -> str:
    return str(IPv4Address("10.0.0.1") + number)


async def _backend(
    scene: Scene, name: str, number: int, metadata: object, spec: dict[str, Any]
) -> None:
    """It needs a node, or the server refuses the Endpoints that the Go binary writes."""
    with suppress(AlreadyExists):
        await scene.create(Node, scene.namespace)
    spec, status = {**spec, "nodeName": scene.namespace}, {"podIPs": [{"ip": _ip(number)}]}
    await scene.create(Pod, name, metadata=metadata, spec=spec, status=status)


async def _service(scene: Scene, name: str, selector: dict[str, str], ports: object) -> None:
    """It lists pods that are not ready, since no kubelet runs them."""
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
    await scene.create(Service, name, spec={**spec, "selector": selector, "ports": ports})


async def _has_a_slice(scene: Scene, name: str) -> bool:
    selector = {"kubernetes.io/service-name": name}
    found = await scene.client.list(EndpointSlice, namespace=scene.namespace, selector=selector)
    return any(each.endpoints for each in found)


async def _service_gets_its_endpoints(scene: Scene) -> None:
    async def is_served() -> bool:
        named = {"metadata.name": name}
        found = await scene.client.list(Endpoints, namespace=scene.namespace, field_selector=named)
        return any(each.subsets for each in found) and await _has_a_slice(scene, name)

    name = unique_name()
    await _backend(scene, name, 0, **pod_template(name))
    await _service(scene, name, {"app": name}, _HTTP)
    await scene.until(is_served)


async def _overlapping_services(scene: Scene) -> None:
    web = pod_template("web")
    await scene.each(_backend(scene, f"web-{n}", n, **web) for n in range(scene.sized(300)))
    await scene.each(
        _service(scene, f"web-{n}", {"app": "web"}, _HTTP) for n in range(scene.sized(200))
    )


async def _wide_services(scene: Scene) -> None:
    count = scene.sized(2000)
    labels = {f"l{n}": "x" for n in range(count)}
    containers = [
        {"name": f"c{n}", "image": "app:1", "ports": [{"name": f"p{n}", "containerPort": n + 1}]}
        for n in range(count)
    ]
    ports = [{"name": f"p{n}", "port": n + 1, "targetPort": f"p{n}"} for n in range(count)]
    for n in range(max(2, scene.sized(10))):
        spec = {"containers": containers[n:]}
        await _backend(scene, f"wide-{n}", n, metadata={"labels": labels}, spec=spec)
    for n in range(scene.sized(5)):
        await _service(scene, f"wide-{n}", labels, ports)


async def _relabel_a_wide_pod(scene: Scene) -> None:
    patch = {"metadata": {"labels": {"l0": "y"}}}
    await scene.client.patch(Pod, "wide-0", patch, namespace=scene.namespace)


async def _manual(scene: Scene, name: str, subsets: object, **metadata: object) -> None:
    await scene.create(Service, name, spec={"clusterIP": "None"})
    await scene.create(Endpoints, name, metadata=metadata, subsets=subsets)


async def _endpoints_are_mirrored(scene: Scene) -> None:
    name = unique_name()
    await _manual(scene, name, [{"addresses": [{"ip": _ip(0)}], "ports": _HTTP}])
    await scene.until(lambda: _has_a_slice(scene, name))


async def _large_endpoints(scene: Scene) -> None:
    addresses = [{"ip": _ip(n)} for n in range(scene.sized(50_000))]
    ports = [{"name": f"p{n}", "port": n + 1} for n in range(scene.sized(3000))]
    each_its_own = [
        {"addresses": [a], "ports": [p]} for a, p in zip(addresses, ports, strict=False)
    ]
    notes = {"note": "x" * scene.sized(100_000)}
    # Four of these need thousands of writes, which leaves the Go binary one worker of its five.
    for n in range(2):
        await _manual(scene, f"addresses-{n}", [{"addresses": addresses, "ports": ports[:10]}])
        await _manual(scene, f"subsets-{n}", each_its_own)
    await _manual(scene, "ports", [{"addresses": addresses[:100], "ports": ports}])
    await _manual(scene, "annotated", each_its_own, annotations=notes)
    await _manual(
        scene,
        "overlapping",
        [{"addresses": addresses[:200], "ports": ports[:1000]}, *each_its_own[200:1000]],
    )


CASES = [
    Case(
        "200 Services that select the same 300 pods",
        prepare=_overlapping_services,
        flags=["--max-endpoints-per-slice=1000"],
        bystander=_service_gets_its_endpoints,
        seconds=20,
    ),
    Case(
        "Services and pods with 2,000 ports and labels",
        prepare=_wide_services,
        provoke=_relabel_a_wide_pod,
        bystander=_service_gets_its_endpoints,
    ),
    Case(
        "Endpoints with 50,000 addresses or 3,000 subsets",
        prepare=_large_endpoints,
        bystander=_endpoints_are_mirrored,
        seconds=20,
    ),
]
