import sys
from ipaddress import ip_network

import pytest

from kcm_controllers.cloud import CloudError, Machine, Provider, Route
from kcm_controllers.cloud.node import UNINITIALIZED, addresses_of, initialized
from kcm_controllers.cloud.node_lifecycle import SHUTDOWN
from kcm_controllers.cloud.route import routes_to
from pyinformer.api import find_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, NodeAddress, Service
from pyinformer.testing import eventually
from stale_caches import list_behind
from waiting import consistently

NEW = {"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]}
INVENTORY = """
machines:
  - {name: metal-1, internalIPs: [192.0.2.1], externalIPs: [203.0.113.1], zone: no, region: 1}
  - {name: metal-off, shutDown: true}
"""


def keys(node):
    return {taint.key for taint in node.spec.taints}


def ready(status):
    return {"conditions": [{"type": "Ready", "status": status}]}


def addresses(text):
    return tuple(NodeAddress(type=t, address=a) for t, a in (w.split("=") for w in text.split()))


@pytest.mark.parametrize(
    ("has", "provided", "offered", "expected"),
    [
        (
            "Hostname=h InternalIP=1.1.1.1",
            "",
            "InternalIP=2.2.2.2",
            "InternalIP=2.2.2.2 Hostname=h",
        ),
        ("Hostname=h", "", "Hostname=cloud", "Hostname=cloud"),
        ("InternalIP=1.1.1.1", "", "", "InternalIP=1.1.1.1"),
        (
            "",
            "2.2.2.2,fd00:0::1",
            "ExternalIP=9.9.9.9 InternalIP=1.1.1.1 InternalIP=fd00::1 InternalIP=2.2.2.2",
            "InternalIP=2.2.2.2 InternalIP=fd00::1 ExternalIP=9.9.9.9",
        ),
        ("", "3.3.3.3", "InternalIP=1.1.1.1", None),
    ],
)
def test_addresses(has, provided, offered, expected):
    annotations = {"alpha.kubernetes.io/provided-node-ip": provided}
    node = Node.from_dict(
        {"metadata": {"annotations": annotations}, "status": {"addresses": addresses(has)}}
    )
    machine = Machine(provider_id="x", addresses=addresses(offered))
    if expected is None:
        with pytest.raises(CloudError, match=r"3\.3\.3\.3"):
            addresses_of(node, machine)
    else:
        assert addresses_of(node, machine) == addresses(expected)


def test_a_machines_labels_displace_none_and_pose_as_none():
    node = Node.from_dict({"metadata": {"labels": {"a": "node"}}, "spec": {"providerID": "kept"}})
    labels = {"a": "machine", "b": "machine", "node-role.kubernetes.io/x": "", "k8s.io/y": ""}
    done = initialized(node, Machine(provider_id="new", labels=labels))
    assert (done.metadata.labels, done.spec.provider_id) == ({"a": "node", "b": "machine"}, "kept")


async def test_a_new_node_is_filled_in_and_its_addresses_are_kept(
    client, cloud, create, node_named, reasons
):
    async def filled_in():
        node = await node_named("metal-1")
        assert (node.spec.provider_id, keys(node)) == (
            "static://metal-1",
            {"node.kubernetes.io/not-ready"},
        )
        assert node.status.addresses == addresses("InternalIP=192.0.2.1 ExternalIP=203.0.113.1")
        assert node.metadata.labels["topology.kubernetes.io/zone"] == "no"
        assert node.metadata.labels["failure-domain.beta.kubernetes.io/region"] == "1"
        assert await reasons(node) == {"Synced"}

    async with cloud(INVENTORY, "--node-status-update-frequency=200ms"):
        stranger = await create(Node, "stranger", spec=NEW)
        await create(Node, "metal-1", spec=NEW)
        await eventually(filled_in)
        await client.patch(Node, "metal-1", {"status": {"addresses": None}}, subresource="status")
        await eventually(filled_in)
    assert await node_named("stranger") == stranger


async def test_only_a_node_that_is_unready_and_proved_gone_is_deleted(
    client, cloud, create, node_named, reasons
):
    gone = await create(Node, "gone", spec={"providerID": "static://gone"}, status=ready("Unknown"))
    spared = [
        await create(Node, "alive", spec={"providerID": "static://alive"}, status=ready("True")),
        await create(Node, "foreign", spec={"providerID": "aws:///i-1"}, status=ready("False")),
        await create(Node, "unmatched", status=ready("False")),
    ]
    await create(Node, "off", spec={"providerID": "static://metal-off"}, status=ready("False"))

    async def settled(tainted):
        assert (SHUTDOWN in keys(await node_named("off"))) == tainted
        assert "gone" not in [node.name for node in await client.list(Node)]
        assert await reasons(gone) == {"DeletingNode"}
        return True

    async with cloud(INVENTORY, "--node-monitor-period=100ms"):
        await eventually(lambda: settled(True))
        await client.patch(Node, "off", {"status": ready("True")}, subresource="status")
        await eventually(lambda: settled(False))
    assert [await node_named(node.name) for node in spared] == spared


class TableInMemory:
    def __init__(self, *routes):
        self.routes, self.broken, self.creations = set(routes), set(), 0

    async def list(self):
        if "list" in self.broken:
            raise ConnectionError
        return [*self.routes]

    async def create(self, route):
        self.creations += 1
        if route.node in self.broken:
            raise CloudError("out of quota")
        self.routes.add(route)

    async def delete(self, route):
        self.routes.remove(route)


def route(cidr, node):
    return Route(ip_network(cidr), node)


async def test_routes_follow_the_nodes_within_the_cluster_range(
    client, cloud, create, node_named, reasons, caplog
):
    outside = {route("10.9.0.0/24", None), route("10.0.0.0/8", "r1")}
    table = TableInMemory(route("10.244.1.0/24", "old"), route("10.244.9.0/24", None), *outside)
    table.broken = {"list", "r2"}
    await create(Node, "r1", spec={"podCIDRs": ["10.244.1.0/24", "fd10::/64"]})
    r2 = await create(Node, "r2", spec={"podCIDRs": ["10.244.2.0/24"]})

    async def says(name, status, reason):
        found = find_condition((await node_named(name)).status.conditions, "NetworkUnavailable")
        return found and (found.status, found.reason) == (status, reason)

    arguments = "--cluster-cidr=10.244.0.0/16,fd10::/48", "--route-reconciliation-period=100ms"
    async with cloud(Provider(routes=table), *arguments):
        await eventually(lambda: "cannot list the routes" in caplog.text)
        table.broken.remove("list")
        await eventually(lambda: says("r1", "False", "RouteCreated"))
        await eventually(lambda: says("r2", "True", "NoRouteCreated"))
        assert table.routes == {*outside, route("10.244.1.0/24", "r1"), route("fd10::/64", "r1")}
        table.broken.clear()
        await eventually(lambda: says("r2", "False", "RouteCreated"))
        await client.delete(Node, "r1")
        await eventually(lambda: table.routes == {*outside, route("10.244.2.0/24", "r2")})
        creations = table.creations
        await consistently(lambda: table.creations == creations, 0.3)
    assert await reasons(r2) == {"FailedToCreateRoute"}


async def test_it_runs_apart_under_its_own_lease_and_rbac(
    plane, client, create, node_named, separate_kubeconfig, tmp_path
):
    config = tmp_path / "cloud.yaml"
    config.write_text(INVENTORY + "loadBalancers: {pool: [198.51.100.7]}")
    await create(Node, "metal-1", spec=NEW)
    await create(Node, "gone", spec={"providerID": "static://gone"})
    service = await create(Service, "lb", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})

    async def done():
        assert (await node_named("metal-1")).spec.provider_id
        assert "gone" not in [node.name for node in await client.list(Node)]
        found = await client.get(Service, "lb", namespace=service.namespace)
        assert [each.ip for each in found.status.load_balancer.ingress] == ["198.51.100.7"]

    kcm = await plane.spawn(
        "cloud",
        [
            *(sys.executable, "-m", "kcm", f"--kubeconfig={separate_kubeconfig}", "--leader-elect"),
            "--controllers=service,route,cloud-node,cloud-node-lifecycle",
            *("--cloud-provider=static", f"--cloud-config={config}"),
        ],
    )
    try:
        await eventually(done, 90)
        lease = await client.get(Lease, "cloud-controller-manager", namespace="kube-system")
        assert lease.spec.holder_identity
    finally:
        assert await kcm.stop(grace=30) == 0
    assert "forbidden" not in kcm.log.read_text()


@pytest.mark.parametrize("provider", ["", "external"])
async def test_without_a_provider_they_do_nothing(cloud, caplog, provider):
    caplog.set_level("INFO")
    async with cloud("not even YAML: [", f"--cloud-provider={provider}"):
        assert caplog.text.count("no cloud provider is chosen") == 4
    assert "started" not in caplog.text


def test_a_pod_range_with_leading_zeros_has_its_route():
    node = Node.from_dict({"spec": {"podCIDRs": ["010.000.01.0/024", "fd00:00a0::/64"]}})
    assert [str(route.destination) for route in routes_to(node)] == ["10.0.1.0/24", "fd00:a0::/64"]


async def test_nodes_that_changed_unseen_are_written(client, cloud, create, node_named, proxy):
    await create(Node, "metal-1", spec=NEW)
    await create(
        Node, "metal-off", spec={"providerID": "static://metal-off"}, status=ready("False")
    )
    list_behind(proxy, client, Node)

    async def are_written():
        new, off = await node_named("metal-1"), await node_named("metal-off")
        return UNINITIALIZED not in keys(new) and SHUTDOWN in keys(off)

    kubeconfig = proxy.kubeconfig_for("system:kube-controller-manager")
    async with cloud(INVENTORY, f"--kubeconfig={kubeconfig}"):
        await eventually(are_written)
