"""Endpoints and EndpointSlices. Where upstream sends traffic, these check what would carry it."""

import asyncio

from informing import synced
from network_driver import Network
from network_objects import SERVICE_NAME, SLICE_MANAGER, manual_endpoints, port
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import Endpoints, Pod, ReplicationController, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from sandbox import becomes
from tests.parity.conformance import steps
from tests.parity.conformance.steps import AGNHOST, PAUSE, started, started_pod, update, workload
from waiting import eventually

HTTP = port("http", 9376)


def service(name, selector, *ports, **spec):
    spec = {"selector": selector, "ports": list(ports), **spec}
    return Service.from_dict({"metadata": {"name": name}, "spec": spec})


def _container_ports(**numbers):
    return [{"name": name.replace("_", "-"), "containerPort": n} for name, n in numbers.items()]


def _at(pods, *ports):
    """What `_leads_to` expects of these pods. A port is a name, a number and maybe a protocol."""
    return {(pod.name, pod.status.pod_ip, *(*each, "TCP")[:3]) for pod in pods for each in ports}


async def _leads_to(ns, name, expected):
    """Waits until the Endpoints and the slices both list exactly these ready targets."""
    network = Network(ns)

    async def read():
        endpoints, slices = await network.endpoints(name), await network.slices(name)
        if not (endpoints and slices):
            return None
        in_endpoints = {
            (address.target_ref.name, address.ip, each.name or "", each.port, each.protocol)
            for subset in endpoints.subsets
            for address in subset.addresses
            for each in subset.ports
        }
        in_slices = {
            (target.target_ref.name, target.addresses[0], each.name or "", each.port, each.protocol)
            for slice in slices
            for target in slice.endpoints
            for each in slice.ports
            if target.conditions.ready
        }
        return in_endpoints, in_slices

    await becomes(read, (expected, expected))


async def _is_served(ns, name, replicas, *ports, labels=None, container_ports=()):
    """Deploys pods behind the Service of that name, and waits until it leads to them."""
    labels = labels or {"name": name}
    await started(ns, workload(Deployment, name, replicas, labels, AGNHOST, container_ports))
    pods = await ns.client.list(Pod, namespace=ns.name, selector=labels)
    await _leads_to(ns, name, _at(pods, *ports))


async def a_selector_that_matches_nothing_gets_empty_endpoints(ns):
    selector = {"does-not-match-anything": "endpoints-and-endpoint-slices-should-still-be-created"}
    made = await ns.create(service("example-empty-selector", selector, port("example", 80)))
    await _leads_to(ns, made.name, set())
    [slice] = await ns.list(EndpointSlice)
    assert slice.metadata.labels[SLICE_MANAGER] == "endpointslice-controller.k8s.io"
    await ns.delete(made)
    await steps.none_left(ns, Endpoints, EndpointSlice)


async def matching_pods_are_listed_by_number_and_by_name(ns):
    pods = []
    for name, numbers in {
        "pod1": _container_ports(example_name=3000),
        "pod2": _container_ports(example_name=3001, other_port=3002),
    }.items():
        pods += [
            await started_pod(ns, steps.pod(name, {name: "on", "shared12": "on"}, ports=numbers))
        ]
    named = _at(pods[:1], ("http", 3000)) | _at(pods[1:], ("http", 3001))
    for name, label, offered, expected in [
        ("example-int-port", "pod1", port("example", 3000), _at(pods[:1], ("example", 3000))),
        ("example-named-port", "shared12", port("http", "example-name"), named),
        ("example-no-match", "pod3", port("example-no-match", 8080), set()),
    ]:
        await ns.create(service(name, {label: "on"}, offered, publishNotReadyAddresses=True))
        await _leads_to(ns, name, expected)
    selector = {SERVICE_NAME: "example-named-port"}
    await ns.client.delete_collection(EndpointSlice, namespace=ns.name, selector=selector)
    await _leads_to(ns, "example-named-port", named)


async def _controllers_catch_up(ns):
    marker = await ns.create(service("marker", {"name": "marker"}, HTTP))
    await _leads_to(ns, marker.name, set())


async def slices_made_by_hand_are_left_alone(ns):
    ports = port("port80", 80, 80), port("port81", 81, 81)
    await ns.create(service("example-custom-endpoints", {}, *ports))
    labels = {SERVICE_NAME: "example-custom-endpoints", SLICE_MANAGER: "e2e-test"}
    made = []
    for name, number, address in [
        ("port80", 8090, "10.1.0.1"),
        ("port81", 9090, "10.1.0.1"),
        ("port81", 9090, "10.1.0.2"),
    ]:
        manifest = {
            "metadata": {"generateName": "e2e-custom-slice", "labels": labels},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [address], "conditions": {"ready": True}}],
            "ports": [{"name": name, "port": number}],
        }
        made.append(await ns.create(EndpointSlice.from_dict(manifest)))
    await _controllers_catch_up(ns)
    found = await Network(ns).slices("example-custom-endpoints")
    assert {each.resource_version for each in found} == {each.resource_version for each in made}


async def endpoints_without_a_service_are_left_alone(ns):
    subset = {"addresses": [{"ip": "10.0.0.24"}], "ports": [{"name": "http", "port": 80}]}
    made = await ns.create(manual_endpoints("testservice", subset))
    subset = {"addresses": [{"ip": "10.0.0.25"}], "ports": [{"name": "http-test", "port": 8080}]}
    patched = await ns.patch(
        made, metadata={"labels": {"test-service": "patched"}}, subsets=[subset]
    )
    await _controllers_catch_up(ns)
    assert await ns.get(made) == patched


async def endpoints_made_by_hand_are_mirrored(ns):
    def subset(address):
        return {"addresses": [{"ip": address}], "ports": [{"port": 80}]}

    name, network = "example-custom-endpoints", Network(ns)
    await ns.create(service(name, {}, port("example", 80)))
    made = await ns.create(manual_endpoints(name, subset("10.1.2.3")))
    await network.has_slices(name, ("IPv4", ":80", "10.1.2.3"))
    await update(ns, made, {"subsets": [subset("10.2.3.4")]})
    await network.has_slices(name, ("IPv4", ":80", "10.2.3.4"))
    await ns.delete(made)
    await network.has_slices(name)


async def _follows_pods(ns, name, ports, targets_by_pod):
    """Starts the pods in turn, and deletes them in the same order."""
    await ns.create(service(name, {"testid": name}, *ports))
    await _leads_to(ns, name, expected := set())
    pods = []
    for n, (container_ports, target) in enumerate(targets_by_pod, 1):
        pod = await started_pod(ns, steps.pod(f"pod{n}", {"testid": name}, ports=container_ports))
        pods.append((pod, _at([pod], target)))
        await _leads_to(ns, name, expected := expected | pods[-1][1])
    for pod, targets in pods:
        await ns.delete(pod)
        await _leads_to(ns, name, expected := expected - targets)


async def one_port_follows_pods_as_they_come_and_go(ns):
    targets = [([{"containerPort": 80}], ("", 80))] * 2
    await _follows_pods(ns, "endpoint-test2", [{"port": 80}], targets)


async def two_ports_each_follow_their_own_pod(ns):
    ports = port("portname1", "svc1", 80), port("portname2", "svc2", 81)
    targets = [
        (_container_ports(svc1=100), ("portname1", 100)),
        (_container_ports(svc2=101), ("portname2", 101)),
    ]
    await _follows_pods(ns, "multi-endpoint-test", ports, targets)


async def one_port_has_two_protocols(ns):
    labels = {"app": "multiport"}
    tcp, udp = port("tcp-port", 80), port("udp-port", 80, protocol="UDP")
    made = await ns.create(service("multiprotocol-test", labels, tcp, udp))
    listening = [
        {"name": p["name"], "containerPort": 80, "protocol": p["protocol"]} for p in (tcp, udp)
    ]
    pod = await started_pod(ns, steps.pod("pod1", labels, ports=listening))
    for ports in [tcp, udp], [tcp], [udp]:
        await update(ns, made, {"spec": {"ports": ports}})
        await _leads_to(ns, made.name, _at([pod], *((p["name"], 80, p["protocol"]) for p in ports)))


async def a_node_port_leads_to_its_pods(ns):
    made = await ns.create(
        service("nodeport-test", {"name": "nodeport-test"}, HTTP, type="NodePort")
    )
    await _is_served(ns, made.name, 2, ("http", 9376))


async def an_external_name_gets_endpoints_when_its_type_changes(ns):
    for type in "ClusterIP", "NodePort":
        name = f"externalname-{type.lower()}"
        external = {"type": "ExternalName", "externalName": "foo.example.com"}
        made = await ns.create(service(name, {"name": name}, **external))
        await update(ns, made, {"spec": {"type": type, "externalName": None, "ports": [HTTP]}})
        await _is_served(ns, name, 2, ("http", 9376))


async def a_service_becomes_an_external_name_for_another(ns):
    await ns.create(
        service("externalsvc", {"name": "externalsvc"}, {"port": 80, "targetPort": 9376})
    )
    external = {"type": "ExternalName", "externalName": f"externalsvc.{ns.name}.svc.cluster.local"}
    for type in "ClusterIP", "NodePort":
        name = f"{type.lower()}-service"
        made = await ns.create(service(name, {"name": name}, {"port": 80}, type=type))
        await _leads_to(ns, name, set())
        await update(ns, made, {"spec": external})
    await _is_served(ns, "externalsvc", 2, ("", 9376))


async def three_pods_stay_listed_as_the_session_affinity_changes(ns):
    for type in "ClusterIP", "NodePort":
        name, offered = f"affinity-{type.lower()}-transition", {"port": 80, "targetPort": 9376}
        manifest = service(name, {"name": name}, offered, type=type, sessionAffinity="ClientIP")
        made = await ns.create(manifest)
        await _is_served(ns, name, 3, ("", 9376))
        pods = await ns.client.list(Pod, namespace=ns.name, selector={"name": name})
        for affinity in "None", "ClientIP":
            await ns.patch(made, spec={"sessionAffinity": affinity, "sessionAffinityConfig": None})
            await _leads_to(ns, name, _at(pods, ("", 9376)))


async def a_proxied_service_has_four_ports(ns):
    name, labels = "proxy-service-abcde", {"proxy-service-target": "true"}
    ports = [
        port("portname1", "dest1", 80),
        port("portname2", 162, 81),
        port("tlsportname1", "tlsdest1", 443),
        port("tlsportname2", 462, 444),
    ]
    await ns.create(service(name, labels, *ports))
    listening = _container_ports(dest1=160, dest2=162, tlsdest1=460, tlsdest2=462)
    targets = [
        (offered["name"], own["containerPort"])
        for offered, own in zip(ports, listening, strict=True)
    ]
    await _is_served(ns, name, 1, *targets, labels=labels, container_ports=listening)


async def a_server_is_deployed_behind_a_service(ns):
    name, labels = "e2e-test-webhook", {"app": "sample-webhook", "webhook": "true"}
    await ns.create(service(name, {"webhook": "true"}, {"port": 8443, "targetPort": 8444}))
    await _is_served(ns, name, 1, ("", 8444), labels=labels)


async def headless_and_plain_services_list_a_pod_for_dns(ns):
    labels = {"dns-test": "true"}
    pod = await started_pod(ns, steps.pod("dns-test", labels))
    for name, spec in {"dns-test-service": {"clusterIP": "None"}, "test-service-2": {}}.items():
        await ns.create(service(name, labels, port("http", 80), **spec))
        await _leads_to(ns, name, _at([pod], ("http", 80)))


async def a_pod_s_hostname_is_listed_under_its_subdomain(ns):
    name, labels = "dns-test-service-2", {"dns-test-hostname-attribute": "true"}
    await ns.create(service(name, labels, port("http", 80), clusterIP="None"))
    manifest = steps.pod("dns-test", labels, hostname="dns-querier-2", subdomain=name)
    await _leads_to(ns, name, _at([await started_pod(ns, manifest)], ("http", 80)))
    [endpoints], [slice] = await ns.list(Endpoints), await ns.list(EndpointSlice)
    assert endpoints.subsets[0].addresses[0].hostname == "dns-querier-2"
    assert slice.endpoints[0].hostname == "dns-querier-2"


async def two_hundred_services_get_their_endpoints_in_time(ns):
    """Upstream allows a median of 20 seconds and a tail of 50. Here all must keep the median's."""
    labels, places = {"name": "svc-latency-rc"}, asyncio.Semaphore(15)
    await started(ns, workload(ReplicationController, "svc-latency-rc", 1, labels, PAUSE))

    async def trial(name):
        def is_listed():
            found = informer.store.get(f"{ns.name}/{name}")
            return found and found.subsets and found.subsets[0].addresses

        async with places:
            await ns.create(service(name, labels, {"port": 80}))
            await eventually(is_listed, timeout=20)

    async with synced(ns.client, Endpoints, ns.name) as informer:
        await asyncio.gather(*(trial(f"latency-svc-{n}") for n in range(200)))


async def kubectl_exposes_and_describes_a_controller(ns):
    name, labels = "agnhost-primary", {"app": "agnhost", "role": "primary"}
    listening = _container_ports(agnhost_server=6379)
    owner = await started(ns, workload(ReplicationController, name, 1, labels, AGNHOST, listening))
    pods = await ns.children(owner)
    for source, exposed, number in (f"rc/{name}", "rm2", 1234), ("service/rm2", "rm3", 2345):
        await ns.kubectl(
            "expose", source, f"--name={exposed}", f"--port={number}", "--target-port=6379"
        )
        await _leads_to(ns, exposed, _at(pods, ("", 6379)))
    described = " ".join((await ns.kubectl("describe", "rc,pod,service")).split())
    assert "Replicas: 1 current / 1 desired" in described
    assert f"Controlled By: ReplicationController/{name}" in described
    assert f"Endpoints: {pods[0].status.pod_ip}:6379" in described


async def kubectl_scales_and_stops_a_controller(ns):
    labels = {"name": "update-demo", "version": "nautilus"}
    owner = await started(ns, workload(ReplicationController, "update-demo-nautilus", 2, labels))
    for replicas in 1, 2:
        await ns.kubectl("scale", "rc", owner.name, f"--replicas={replicas}", "--timeout=5m")
        await steps.is_ready(ns, owner, replicas)
    await ns.kubectl("delete", "rc", owner.name, "--grace-period=0", "--force")
    await steps.none_left(ns, ReplicationController, Pod)


async def the_guestbook_starts_and_stops(ns):
    for name, replicas, number in [
        ("agnhost-primary", 1, 6379),
        ("agnhost-replica", 2, 6379),
        ("frontend", 3, 80),
    ]:
        await ns.create(service(name, {"name": name}, {"port": number}))
        await _is_served(ns, name, replicas, ("", number))
    await ns.kubectl("delete", "deployments,services", "--all", "--grace-period=0", "--force")
    await steps.none_left(ns, Pod, Endpoints, EndpointSlice)
