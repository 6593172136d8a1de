"""A manager whose caches are out of date, and whose watches deliver nothing.

That is the limit of a watch that lags while an agent keeps annotating an object: whatever the
manager sends, its cached version is not the server's.
"""

import pytest

from accounts import bootstrap_token
from batch_objects import TRACKING, ago, finished, job
from kcm_controllers.storage.attachdetach.disks import Disk
from network_objects import SERVICE_NAME, SLICE_MANAGER, manual_endpoints, service, subset
from node_driver import taint, toleration
from owning import Objects, asks, reference
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Namespace, Node, Pod, Secret
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.rbac.v1 import ClusterRole
from sandbox import Sandbox, becomes
from stale_caches import TERMINATING, list_ahead, list_behind
from storeroom import storeroom
from stranded_pods import is_forced_out, pod_on
from waiting import eventually


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """Each scenario starts its own manager, once its objects are there."""


@pytest.fixture
def running(managers, pytestconfig, proxy):
    implementation = pytestconfig.getoption("manager")
    return lambda controllers, *flags: managers.running(implementation, controllers, flags, proxy)


@pytest.fixture
def here(client, namespace):
    return Objects(client, namespace)


async def test_a_dead_node_is_marked_and_a_new_one_loses_its_taint(fleet, client, proxy, running):
    await fleet.add("dead", ready="True")
    await fleet.set_taints("dead")
    await fleet.renew("dead")
    await fleet.add("new", ready="True", labels={"kubernetes.io/os": "linux"})
    assert await fleet.taints("new") == {"not-ready:NoSchedule"}
    list_behind(proxy, client, Node)

    async def alive(read):
        await fleet.renew("new")
        return await read

    async def beta_label():
        return (await fleet.get("new")).metadata.labels.get("beta.kubernetes.io/os")

    flags = "--node-monitor-period=200ms", "--node-monitor-grace-period=2s"
    async with running(["nodelifecycle"], *flags):
        await becomes(lambda: alive(fleet.taints("new")), set())
        await becomes(lambda: alive(beta_label()), "linux")
        await becomes(lambda: alive(fleet.readiness("dead")), "Unknown")


async def test_writes_that_the_go_binary_sends_without_a_version_land(
    fleet, here, client, plane, proxy, running
):
    ns = Sandbox(client, here.namespace, plane, None)
    await fleet.add("tainted", taints=[taint("a:NoExecute")])
    await fleet.place("evicted", "tainted", toleration("a", 1))
    unscheduled = await pod_on(here, None, "unscheduled", held=True)
    await here.delete(unscheduled)
    abandoned = await here.edit(await pod_on(here, None, "abandoned"), finalizers=[TRACKING])
    expired = await ns.create(job(ttlSecondsAfterFinished=1))
    await ns.patch(expired, status=finished("Complete", ago(60)))
    token = await client.create(bootstrap_token("oldone", expiration="2001-01-01T00:00:00Z"))
    selectors = [{"matchLabels": {"kubernetes.io/bootstrapping": "rbac-defaults"}}]
    role = await Objects(client, "").make(
        "gathering", kind=ClusterRole, aggregationRule={"clusterRoleSelectors": selectors}
    )
    await ns.create(service("mirrored", selector=None))
    endpoints = await ns.create(manual_endpoints("mirrored", subset(["10.0.0.1"], http=80)))
    labels = {SERVICE_NAME: "mirrored", SLICE_MANAGER: "endpointslicemirroring-controller.k8s.io"}
    for name in "reused", "spare":
        made = await here.make(name, reference(endpoints), kind=EndpointSlice, addressType="IPv4")
        await here.edit(made, labels=labels)

    async def mirrored():
        return [[e.addresses for e in each.endpoints] for each in await ns.list(EndpointSlice)]

    controllers = ["taint-eviction-controller", "podgc", "job", "ttl-after-finished"]
    controllers += ["tokencleaner", "clusterrole-aggregation", "endpointslicemirroring"]
    async with storeroom(ns) as room:
        node, volume = await room.node("n"), await room.bound("v")
        await room.pod("mounting", node, "v")
        disk = Disk(volume.name, "d", volume.name, False)
        await client.create(disk.attachment(node.name))
        await room.play_attacher("v", "n")
        for kind in Node, Pod, Job, Secret, ClusterRole, EndpointSlice:
            list_behind(proxy, client, kind)
        async with running([*controllers, "attachdetach"]):
            await becomes(lambda: fleet.is_evicted("evicted"), True)
            await is_forced_out(here, unscheduled)
            await becomes(lambda: here.finalizers(abandoned), ())
            await here.terminate(expired)
            await here.go(token)
            await here.until(role, lambda found: found.rules)
            await becomes(mirrored, [[("10.0.0.1",)]])
            await becomes(lambda: room.listed(node), {room.in_status("v")})


async def test_a_namespace_that_terminates_only_in_the_cache_keeps_everything(
    here, client, proxy, running
):
    secret = await here.make("precious", kind=Secret)
    # This one really terminates. Its pass begins with the other's, and has more to do.
    marker = await Objects(client, "").make(f"{here.namespace}-marker", kind=Namespace)
    await Objects(client, marker.name).make("doomed", kind=Secret)
    await here.delete(marker)
    list_ahead(proxy, "namespaces", {here.namespace: TERMINATING})

    async with running(["namespace"]) as manager:
        await eventually(lambda: any(map(asks("GET", f"/{here.namespace}"), proxy.requests)))
        await here.go(marker)
        assert manager.writes(here.namespace) == []
    await here.are_untouched(secret)
