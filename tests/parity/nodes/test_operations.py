"""A manager through what happens to real clusters: restores, a lagging watch and a slow etcd."""

import asyncio
import math

import pytest

from manager_under_test import command
from owning import Objects, reference
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Namespace, PersistentVolumeClaim, Pod, Secret
from pyinformer.client import NotFound
from sandbox import becomes
from waiting import eventually
from workloads import deployment, replica_set

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """Each scenario starts its own managers."""


def election(lease, duration, deadline, period):
    return [
        "--leader-elect=true",
        f"--leader-elect-resource-name={lease}",
        f"--leader-elect-lease-duration={duration}s",
        f"--leader-elect-renew-deadline={deadline}s",
        f"--leader-elect-retry-period={period}s",
    ]


@pytest.fixture
async def start(plane, pytestconfig, namespace):
    """Starts managers with an administrator's rights, since their Leases have other names."""
    implementation, started = pytestconfig.getoption("manager"), []

    async def start(controllers, *flags):
        own = f"--kubeconfig={plane.kubeconfig}", "--use-service-account-credentials=false"
        arguments = [*command(plane, implementation, controllers), *own, *flags]
        started.append(await plane.spawn(f"{namespace}-{len(started)}", arguments))
        return started[-1]

    yield start
    for process in started:
        await process.stop()
        print(process.log.read_text()[-3000:])


async def has_pods(client, namespace, count):
    async def pods():
        return len(await client.list(Pod, namespace=namespace))

    await becomes(pods, count)


async def holder_of(client, lease):
    try:
        return (await client.get(Lease, lease, namespace="kube-system")).spec.holder_identity
    except NotFound:
        return None


@pytest.mark.parametrize("successor", ["a standby", "the lone manager"])
async def test_a_restore_undoes_a_deleted_namespace_for_good(
    plane, client, namespace, fleet, start, successor, pytestconfig
):
    controllers = ["namespace", "garbagecollector", "deployment", "replicaset"]
    flags, leader = [], None
    if successor == "a standby":
        controllers.append("nodelifecycle")
        flags = [*election(namespace, 6, 4, 0.5), "--node-monitor-period=500ms"]
        leader = await start(controllers, *flags)
        await eventually(lambda: holder_of(client, namespace), 60)
    survivor = await start(controllers, *flags)
    here = Objects(client, f"{namespace}-precious")
    doomed = await client.create(Namespace(metadata={"name": here.namespace}))
    owner = await here.make("owner")
    precious = [
        owner,
        await here.make("password", reference(owner), kind=Secret),
        await here.make("data", kind=PersistentVolumeClaim, spec=CLAIM),
        await here.make("slow", finalizers=["example.com/slow"]),
    ]
    await here.collector_passes()

    snapshot = await plane.snapshot()
    for number in range(200):  # The restored server does not reach the managers' versions again.
        await Objects(client, namespace).make(f"filler-{number}")
    await client.delete(Namespace, here.namespace)
    await here.go(*precious[:2])
    lone_go_binary = leader is None and pytestconfig.getoption("manager") == "go"
    if leader is not None:
        await leader.stop()
    elif lone_go_binary:
        # Unlike kcm, it would go on with an unfinished pass and delete what the restore brings
        # back. It writes the conditions at the end of a pass.
        await here.until(doomed, lambda found: found.status.conditions)
    await plane.restore(snapshot)

    if successor == "a standby":
        await client.create(deployment(2).merge({"metadata": {"namespace": namespace}}))
        await has_pods(client, namespace, 2)
        await fleet.add("new", ready="True")
        await fleet.renew("new")
        await fleet.gets_taints("new", set())
    if lone_go_binary:
        # Its watches stay ahead of the server, so it reacts to no barrier. It retries in 8 s.
        await asyncio.sleep(20)
    else:
        barrier = await client.create(Namespace(metadata={"name": f"{namespace}-barrier"}))
        await here.delete(barrier)
        await here.go(barrier)
        await here.collector_passes()
    assert survivor.exit_code is None
    await here.are_untouched(*precious)
    assert not (await client.get(Namespace, here.namespace)).metadata.deletion_timestamp


async def test_pods_are_replaced_while_the_replica_set_watch_lags(client, namespace, proxy, start):
    await client.create(replica_set(2).merge({"metadata": {"namespace": namespace}}))
    await start(["replicaset"], f"--kubeconfig={proxy.kubeconfig}")

    async def reported():
        return (await client.get(ReplicaSet, "web", namespace=namespace)).status.replicas

    await becomes(reported, 2)
    proxy.pause_watches("replicasets")
    for _ in range(3):
        pod, _ = await client.list(Pod, namespace=namespace)
        await client.delete(Pod, pod.name, namespace=namespace)
        await has_pods(client, namespace, 2)


async def test_the_leader_outlasts_a_pause_and_slow_writes(client, namespace, proxy, start):
    """Every time is twice the default, so that a busy machine's own delays decide nothing."""
    clock, renewals = asyncio.get_running_loop().time, {"paused": [], "slow": []}

    async def delayed(proxy, request):
        done = renewals[request.path.rpartition("-")[2]]
        began = done[0] + 3 if done else math.inf
        if request.path.endswith("slow"):
            await asyncio.sleep(8 if request.method == "PUT" else 0)
        elif began < clock() < began + 18:
            await asyncio.sleep(began + 18 - clock())
        response = await proxy.forward(request)
        if request.method == "PUT" and response.status == 200:
            done.append(clock())
        return response

    proxy.intercept(lambda request: f"/leases/{namespace}" in request.path, delayed, None)
    through_proxy = f"--kubeconfig={proxy.kubeconfig}"
    leaders = [
        await start(["ttl"], through_proxy, *election(f"{namespace}-{trouble}", 30, 20, 4))
        for trouble in renewals
    ]

    def have_outlasted_it():
        assert [leader.exit_code for leader in leaders] == [None, None]
        return all(done and done[-1] - done[0] > 15 for done in renewals.values())

    await eventually(have_outlasted_it, 90)
