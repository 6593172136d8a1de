"""A call that a reconcile, a clean-up or a daemon starts in a thread belongs to it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from pyinformer import Client, Finalizer, Manager
from pyinformer._async.thread_calls import end_process
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Namespace
from pyinformer.runtime import LeaderElection, LeadershipLost, Sharding
from pyinformer.runtime.controller.loop import workers
from pyinformer.runtime.manager.sharding.shards import stable_hash
from waiting import eventually

TIMES = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.05}


class Cloud:
    """An SDK whose calls block until `answer`."""

    def __init__(self):
        self.begun = self.running = self.most_at_once = 0
        self._answered = threading.Event()

    def call(self):
        self.begun, self.running = self.begun + 1, self.running + 1
        self.most_at_once = max(self.most_at_once, self.running)
        self._answered.wait(60)
        self.running -= 1

    def answer(self):
        self._answered.set()


@pytest.fixture
async def cloud():
    yield (cloud := Cloud())
    cloud.answer()


@pytest.fixture
def served(create_widget):
    """A barrier: it returns once the manager has come to an object that is made now."""

    async def served(seen):
        for _ in range(2):
            widget = await create_widget(f"barrier-{len(seen)}")
            await eventually(lambda widget=widget: widget.name in seen)

    return served


@pytest.fixture
def renewals(client, namespace):
    async def renewals(count=5):
        times = set()

        async def has_been_renewed():
            times.add((await client.get(Lease, "test", namespace=namespace)).spec.renew_time)
            return len(times) > count

        await eventually(has_been_renewed)

    return renewals


_POOL = ThreadPoolExecutor(2)
WAYS = {
    "to_thread": asyncio.to_thread,
    "own executor": lambda call: asyncio.get_running_loop().run_in_executor(_POOL, call),
    "anyio": anyio.to_thread.run_sync,
    "in a task": lambda call: asyncio.gather(asyncio.to_thread(call)),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_key_is_held_past_its_timeout(
    client, kind, create_widget, cloud, served, way, caplog
):
    manager, seen = Manager("test"), []

    @manager.controller(kind, timeout=0.05)
    async def reconcile(widget, ctx):
        seen.append(widget.name)
        if widget.name == "w":
            await WAYS[way](cloud.call)

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: "is held until" in caplog.text)
        await served(seen)
        assert seen.count("w") == 1
        cloud.answer()
        await eventually(lambda: cloud.begun > 1)
    assert cloud.most_at_once == 1


@pytest.mark.usefixtures("mode")
async def test_the_finalizer_is_held_though_the_clean_up_has_stopped_waiting(
    client, kind, create_widget, namespace, cloud, served
):
    manager, seen = Manager("test"), []

    async def clean_up(widget, ctx):
        call = asyncio.create_task(asyncio.to_thread(cloud.call))
        await eventually(lambda: cloud.running)
        call.cancel()
        seen.append("cleaned")

    @manager.controller(kind, finalizer=Finalizer("example.com/ours", clean_up))
    async def reconcile(widget, ctx):
        seen.append(widget.name)

    async def names():
        return {widget.name for widget in await client.list(kind)}

    await create_widget(finalizers=["example.com/ours"])
    await client.delete(kind, "w", namespace=namespace)
    async with manager.running(client):
        await eventually(lambda: "cleaned" in seen)
        await served(seen)
        assert "w" in await names()
        cloud.answer()

        async def is_gone():
            return "w" not in await names()

        await eventually(is_gone)


@pytest.mark.usefixtures("mode")
async def test_a_daemon_starts_again_only_after_its_call(
    client, kind, create_widget, namespace, cloud, served
):
    manager, seen = Manager("test"), []

    @manager.daemon(kind)
    async def follow(widget, ctx):
        seen.append(widget.name)
        if widget.name == "w":
            await asyncio.to_thread(cloud.call)

    await create_widget()
    async with manager.running(client):
        await eventually(lambda: cloud.running)
        await client.delete(kind, "w", namespace=namespace)
        await create_widget()
        await served(seen)
        cloud.answer()
        await eventually(lambda: cloud.begun == 2)
    assert cloud.most_at_once == 1


def blocking(kind, cloud, role):
    manager = Manager("test", shutdown_timeout=0.05)

    async def work(*arguments):
        await asyncio.to_thread(cloud.call)

    ways = {"reconcile": manager.controller(kind), "daemon": manager.daemon(kind)}
    ways.get(role, manager.task())(work)
    return manager


@pytest.mark.parametrize("role", ["reconcile", "daemon", "task"])
@pytest.mark.parametrize("is_sharded", [False, True], ids=["elected", "sharded"])
async def test_the_lease_is_renewed_through_a_shutdown_until_the_call_ends(
    client, kind, create_widget, namespace, cloud, renewals, caplog, role, is_sharded
):
    options = {"leader_election": LeaderElection(namespace=namespace, **TIMES)}
    if is_sharded:
        options = {"sharding": Sharding(1, namespace=namespace, **TIMES)}
    await create_widget()
    first = asyncio.create_task(blocking(kind, cloud, role).run(client, **options))
    await eventually(lambda: cloud.running)
    first.cancel()
    await eventually(lambda: "still run in threads" in caplog.text)
    await renewals()
    async with blocking(kind, cloud, role).running(client, **options):
        await renewals()
        assert (first.done(), cloud.begun) == (False, 1)
        cloud.answer()
        await eventually(lambda: cloud.begun > 1 and first.done())
    assert cloud.most_at_once == 1


@pytest.mark.parametrize("role", ["reconcile", "daemon"])
async def test_a_shard_moves_only_after_the_call(
    client, kind, create_widget, namespace, cloud, renewals, role
):
    sharding = Sharding(2, by="name", namespace=namespace, **TIMES)
    first, second = blocking(kind, cloud, role), blocking(kind, cloud, role)
    names = {stable_hash(f"{namespace}/w{n}") % 2: f"w{n}" for n in range(50)}
    for name in names.values():
        await create_widget(name)
    async with first.running(client, sharding=sharding):
        await eventually(lambda: cloud.running == 2)
        async with second.running(client, sharding=sharding):
            members = "pyinformer_shard_members", {"name": "test"}
            await eventually(lambda: first.metrics.get_sample_value(*members) == 2)
            await renewals(10)
            assert (second.shards, cloud.begun) == (frozenset(), 2)
            cloud.answer()
            await eventually(lambda: second.shards and cloud.begun == 3)


async def test_a_lost_lease_does_not_wait_for_the_call(
    client, kind, create_widget, namespace, cloud
):
    election, reasons = LeaderElection(namespace=namespace, **TIMES), []
    await create_widget()
    token = end_process.set(reasons.append)
    run = asyncio.create_task(
        blocking(kind, cloud, "reconcile").run(client, leader_election=election)
    )
    end_process.reset(token)
    await eventually(lambda: cloud.running)
    await client.patch(Lease, "test", {"spec": {"holderIdentity": "other"}}, namespace=namespace)
    with pytest.raises(LeadershipLost):
        await run
    assert reasons == ["the Lease is lost while 1 calls still run in threads"]


async def test_a_full_pool_is_logged_and_stops_no_request(
    plane, kind, create_widget, cloud, caplog
):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    manager, seen = blocking(kind, cloud, "daemon"), []

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        seen.append((await ctx.set_status(widget, {"seen": 1})).name)

    for name in "abc":
        await create_widget(name)
    async with Client.connect(kubeconfig=plane.kubeconfig) as client, manager.running(client):
        await eventually(lambda: "thread pool is full" in caplog.text)
        async with Client.connect(kubeconfig=plane.kubeconfig) as another:
            assert len(await another.list(kind)) == 3
        await create_widget("d")
        await eventually(lambda: "d" in seen)
        cloud.answer()


@pytest.mark.usefixtures("mode")
async def test_hanging_reconciles_are_logged_and_hold_up_no_other_namespace(
    client, kind, create_widget, namespace, caplog, monkeypatch
):
    monkeypatch.setattr(workers, "_CROWDED_HANG_SECONDS", 0.2)
    manager, seen, other = Manager("test", shutdown_timeout=0.01), [], f"{namespace}-other"

    @manager.controller(kind)
    async def reconcile(widget, ctx):
        seen.append(widget.namespace)
        if widget.namespace == namespace:
            await asyncio.Event().wait()

    for number in range(7):
        await create_widget(f"w{number}")
    await client.create(Namespace(metadata={"name": other}))
    async with manager.running(client):
        await eventually(lambda: len(seen) == 5)
        for number in range(20):
            await client.create(kind(metadata={"name": f"w{number}", "namespace": other}))
        await eventually(lambda: seen.count(other) == 20)
        line = reconcile.__code__.co_firstlineno + 4
        await eventually(lambda: caplog.text.count(f"test_threads.py:{line} in reconcile") == 5)
    assert seen.count(namespace) == 5
