import pytest

from kcm_controllers.cloud import CloudError, Provider
from kcm_controllers.cloud.service import FINALIZER
from kcm_controllers.cloud.static.config import Span
from kcm_controllers.cloud.static.pool import AddressPool
from pyinformer.api.core.v1 import LoadBalancerIngress, LoadBalancerStatus, Node, Service
from pyinformer.testing import eventually
from stale_caches import TERMINATING, list_ahead
from waiting import consistently

BALANCED = {"type": "LoadBalancer", "ports": [{"port": 80}]}


def service(uid, families="IPv4", has=(), **spec):
    return Service.from_dict(
        {
            "metadata": {"uid": uid},
            "spec": {"ipFamilies": families.split(), **spec},
            "status": {"loadBalancer": {"ingress": [{"ip": ip} for ip in has]}},
        }
    )


async def allocate(pool, asker, taken=()):
    return [each.ip for each in (await pool.ensure(asker, [], taken)).ingress]


@pytest.mark.parametrize(
    ("asker", "taken", "expected"),
    [
        (service("a"), [], ["10.0.0.1"]),
        (service("a"), ["10.0.0.1", "10.0.0.2"], ["10.0.1.0"]),
        (service("a", has=["10.0.0.2"]), [], ["10.0.0.2"]),
        (service("a", has=["10.0.0.2"]), ["10.0.0.2"], ["10.0.0.1"]),
        (service("a", has=["192.0.2.1", ""]), [], ["10.0.0.1"]),
        (service("a", has=["10.0.0.1"], loadBalancerIP="10.0.1.1"), [], ["10.0.1.1"]),
        (service("a", "IPv6 IPv4"), [], ["fd00::", "10.0.0.1"]),
        (service("a", "IPv4 IPv6", ipFamilyPolicy="PreferDualStack"), ["fd00::"], ["10.0.0.1"]),
        (service("a", "IPv4 IPv6"), ["fd00::"], "no free IPv6 address"),
        (service("a", loadBalancerIP="10.0.0.1"), ["10.0.0.1"], "is taken"),
        (service("a", loadBalancerIP="192.0.2.1"), [], "not in the pool"),
        (service("a", loadBalancerIP="fd00::"), [], "not an address of the Service's families"),
        (service("a", loadBalancerIP="soon"), [], "not an address"),
    ],
)
async def test_the_pool(asker, taken, expected):
    pool = AddressPool([Span("10.0.0.1 - 10.0.0.2"), Span("10.0.1.0/31"), Span("fd00::")])
    if isinstance(expected, str):
        with pytest.raises(CloudError, match=expected):
            await allocate(pool, asker, taken)
    else:
        assert await allocate(pool, asker, taken) == expected


async def test_an_address_is_reserved_before_any_cache_shows_it():
    pool = AddressPool([Span("fd00::/64")])
    given = [await allocate(pool, service(uid, "IPv6")) for uid in "abab"]
    assert given == [["fd00::"], ["fd00::1"]] * 2
    await pool.remove(service("a"))
    assert await allocate(pool, service("c", "IPv6")) == ["fd00::"]


@pytest.fixture
def addresses(client, namespace):
    async def addresses():
        found = await client.list(Service, namespace=namespace)
        return {s.name: [each.ip for each in s.status.load_balancer.ingress] for s in found}

    return addresses


async def test_addresses_survive_a_restart_and_pass_on_when_freed(
    client, cloud, create, namespace, addresses, reasons
):
    config = "loadBalancers: {pool: [192.0.2.1-192.0.2.3]}"

    async def become(expected):
        async def check():
            assert await addresses() == expected

        await eventually(check)

    expected = {"classy": []}
    classy = await create(Service, "classy", spec={**BALANCED, "loadBalancerClass": "a.b/c"})
    async with cloud(config):
        for number, name in enumerate("xyz", 1):
            await create(Service, name, spec=BALANCED)
            await become(expected := {**expected, name: [f"192.0.2.{number}"]})
    # It comes first in the list, before the holders have been looked at.
    late = await create(Service, "a", spec=BALANCED)
    holder = await client.get(Service, "z", namespace=namespace)
    async with cloud(config):

        async def refused():
            assert "SyncLoadBalancerFailed" in await reasons(late)

        await eventually(refused)
        assert await addresses() == {**expected, "a": []}
        await client.delete(Service, "y", namespace=namespace)
        await client.patch(Service, "x", {"spec": {"type": "NodePort"}}, namespace=namespace)

        async def passed_on():
            now = await addresses()
            assert now.pop("a") in (["192.0.2.1"], ["192.0.2.2"])
            assert now == {"classy": [], "x": [], "z": ["192.0.2.3"]}
            assert not (await client.get(Service, "x", namespace=namespace)).metadata.finalizers

        await eventually(passed_on)
    for untouched in classy, holder:
        assert await client.get(Service, untouched.name, namespace=namespace) == untouched


class Recording:
    def __init__(self, client):
        self.client, self.calls = client, []

    async def ensure(self, service, nodes, taken):
        live = await self.client.get(Service, service.name, namespace=service.namespace)
        assert FINALIZER in live.metadata.finalizers
        self.calls.append([node.name for node in nodes if node.name.startswith("b-")])
        return LoadBalancerStatus(ingress=[LoadBalancerIngress(ip="192.0.2.9")])

    async def remove(self, service):
        found = await self.client.list(Service, namespace=service.namespace)
        self.calls.append(("remove", [each.metadata.finalizers for each in found]))


async def test_the_provider_is_called_when_something_that_it_needs_changes(
    client, cloud, create, namespace, addresses, reasons
):
    provider = Recording(client)
    excluded = "node.kubernetes.io/exclude-from-external-load-balancers"
    doomed = {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}
    await create(Node, "b-1", {"labels": {excluded: "false"}})
    await create(Node, "b-2", {"labels": {excluded: ""}})
    await create(Node, "b-3", spec=doomed)
    async with cloud(Provider(load_balancers=provider)):
        made = await create(Service, "s", {"finalizers": ["a.b/theirs"]}, spec=BALANCED)
        await eventually(lambda: provider.calls == [["b-1"]])
        await client.patch(Node, "b-1", {"metadata": {"labels": {"a": "b"}}})
        await client.patch(Service, "s", {"metadata": {"labels": {"a": "b"}}}, namespace=namespace)
        await consistently(lambda: len(provider.calls) == 1)
        await client.patch(Node, "b-2", {"metadata": {"labels": {excluded: None}}})
        await eventually(lambda: provider.calls[1:] == [["b-1", "b-2"]])
        await client.delete(Service, "s", namespace=namespace)

        async def released():
            left = await client.get(Service, "s", namespace=namespace)
            assert (left.metadata.finalizers, await addresses()) == (("a.b/theirs",), {"s": []})

        await eventually(released)
        ((verb, (finalizers,)),) = provider.calls[2:]
        assert (verb, FINALIZER in finalizers) == ("remove", True)
    verbs = "Ensuring", "Ensured", "Updated", "Deleting", "Deleted"
    assert await reasons(made) == {f"{verb}LoadBalancer" for verb in verbs}


async def test_a_service_that_is_deleted_only_in_the_cache_keeps_its_balancer(
    client, cloud, create, proxy, caplog
):
    provider = Recording(client)
    await create(Service, "restored", {"finalizers": [FINALIZER]}, spec=BALANCED)
    list_ahead(proxy, "services", {"restored": TERMINATING})
    kubeconfig = proxy.kubeconfig_for("system:kube-controller-manager")
    async with cloud(Provider(load_balancers=provider), f"--kubeconfig={kubeconfig}"):
        await eventually(lambda: provider.calls or "still needs its balancer" in caplog.text)
    assert provider.calls == []
