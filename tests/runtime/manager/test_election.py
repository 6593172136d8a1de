import asyncio
import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from objects import config_map
from pyinformer import Client, Manager
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import Invalid, KubernetesError
from pyinformer.runtime import LeaderElection, LeadershipLost
from pyinformer.runtime.manager import election, leadership
from pyinformer.testing import hang, refuse
from waiting import consistently, eventually


@pytest.fixture
def as_(namespace):
    """By default the term is so long that only a release can end it within a test."""

    def as_(identity, duration=120, deadline=100):
        return LeaderElection(
            "lock",
            namespace=namespace,
            identity=identity,
            lease_duration=duration,
            renew_deadline=deadline,
            retry_period=0.1,
        )

    return as_


@pytest.fixture
def lease(client, namespace):
    return lambda: client.get(Lease, "lock", namespace=namespace)


def with_task(work=None, **options):
    """A manager whose `story` tells when its one task began and ended."""
    manager = Manager("test", **options)
    manager.story = []

    @manager.task()
    async def task(ctx):
        manager.story.append("began")
        try:
            if work:
                await work(ctx)
            await asyncio.Event().wait()
        finally:
            manager.story.append("ended")

    return manager


def is_lease_write(request):
    return "/leases" in request.path and request.method != "GET"


async def test_a_warm_standby_takes_over_once_the_leader_has_finished_and_released(
    client, kind, create_widget, as_, lease
):
    await create_widget()
    story, may_finish = [], asyncio.Event()

    def copy(name):
        manager = Manager("test")

        @manager.controller(kind)
        async def reconcile(widget, ctx):
            story.append(f"{name} began")
            await may_finish.wait()
            story.append(f"{name} ended")

        return manager

    a, b = copy("a"), copy("b")
    leader = asyncio.create_task(a.run(client, leader_election=as_("a")))
    await eventually(lambda: story)
    async with b.running(client, leader_election=as_("b")):
        await b.wait_for_sync(30)
        assert (a.is_leader, b.is_leader, b.problems()) == (True, False, [])
        gauge = "leader_election_master_status", {"name": "lock"}
        assert [m.metrics.get_sample_value(*gauge) for m in (a, b)] == [1, 0]
        leader.cancel()
        await consistently(lambda: story == ["a began"], 0.5)
        may_finish.set()
        await eventually(lambda: story == ["a began", "a ended", "b began", "b ended"])
        spec = (await lease()).spec
        assert (spec.holder_identity, spec.lease_transitions) == ("b", 1)
    await asyncio.wait([leader])
    assert (await lease()).spec.holder_identity == ""


async def test_a_new_leader_first_catches_up_with_the_last_ones_writes(
    client, proxy, proxied, namespace, as_
):
    first, second, seen = with_task(), Manager("test", namespace=namespace), []

    @second.task(reads=[ConfigMap])
    async def look(ctx):
        seen.append(ctx.caches[ConfigMap].keys())

    leading = first.running(client, leader_election=as_("a"))
    await leading.__aenter__()
    await eventually(lambda: first.is_leader)
    async with second.running(proxied, leader_election=as_("b")):
        await second.wait_for_sync(30)
        proxy.pause_watches("configmaps")
        written = await client.create(config_map("late", namespace))
        await leading.__aexit__(None, None, None)
        await eventually(lambda: second.is_leader)
        await consistently(lambda: not seen, 0.3)
        proxy.resume_watches("configmaps")
        await eventually(lambda: seen == [[written.key]])


async def test_a_manager_that_finds_the_lease_free_lists_each_kind_once(
    proxy, proxied, namespace, as_, monkeypatch
):
    monkeypatch.setattr(leadership, "_FIRST_TRY_SECONDS", 60)
    manager, began = Manager("test", namespace=namespace), asyncio.Event()

    @manager.task(reads=[ConfigMap])
    async def look(ctx):
        began.set()

    async with manager.running(proxied, leader_election=as_("a")):
        await asyncio.wait_for(began.wait(), 60)
    sent = [
        (each.method, each.path.rpartition("/")[2]) for each in proxy.requests if not each.is_watch
    ]
    assert sent.count(("GET", "configmaps")) == 1
    assert sent.index(("POST", "leases")) < sent.index(("GET", "configmaps"))


async def test_work_is_cancelled_at_the_deadline_when_renewals_hang(proxy, proxied, as_):
    async def work(ctx):
        proxy.intercept(lambda request: "/leases" in request.path, hang, times=None)

    manager = with_task(work)
    with pytest.raises(LeadershipLost, match=r"not renewed in 2 s .*did not answer"):
        await manager.run(proxied, leader_election=as_("a", 120, 2))
    assert manager.story == ["began", "ended"]


async def test_a_release_may_take_longer_than_the_retry_period(proxy, proxied, as_, lease):
    async def slowly(proxy, request):
        await asyncio.sleep(0.3)
        return await proxy.forward(request)

    manager = with_task()
    async with manager.running(proxied, leader_election=as_("a")):
        await eventually(lambda: manager.story)
        proxy.intercept(is_lease_write, slowly, times=None)
    assert (await lease()).spec.holder_identity == ""


async def test_a_leader_that_finds_another_holder_stops(client, namespace, as_, lease):
    async def work(ctx):
        await client.patch(Lease, "lock", {"spec": {"holderIdentity": "b"}}, namespace=namespace)

    manager = with_task(work)
    with pytest.raises(LeadershipLost, match=r"/lock to b"):
        await manager.run(client, leader_election=as_("a"))
    assert (await lease()).spec.holder_identity == "b"


@pytest.mark.parametrize("turns", [None, 1, 2, 3])
async def test_a_leader_that_was_frozen_past_its_deadline_sends_no_write(
    proxy, proxied, namespace, as_, turns
):
    """The freeze comes before the write is asked for, or so many turns of the loop after."""

    def freeze():
        until = asyncio.get_running_loop().time() + 1.1
        while asyncio.get_running_loop().time() < until:
            pass

    async def write(client):
        with suppress(KubernetesError):
            await client.create(config_map("late", namespace))

    writes = []

    async def work(ctx):
        if turns is None:
            freeze()
        # No cancellation reaches this task, and it has to open a connection of its own.
        proxy.intercept(lambda request: request.path == "/version", hang, times=None)
        writes.extend(asyncio.create_task(ctx.client.request("GET", "/version")) for _ in range(3))
        writes.append(asyncio.create_task(write(ctx.client)))
        for _ in range(turns or 0):
            await asyncio.sleep(0)
        if turns:
            freeze()

    with pytest.raises(LeadershipLost):
        await with_task(work).run(proxied, leader_election=as_("a", 120, 1))
    await writes.pop()
    for task in writes:
        task.cancel()
    assert not await proxied.list(ConfigMap, namespace=namespace)


async def test_renewals_wait_for_neither_the_rate_limit_nor_the_pool(proxy, as_):
    proxy.intercept(lambda request: request.path == "/version", hang, times=None)
    manager = with_task()
    async with (
        Client.connect(kubeconfig=proxy.kubeconfig, qps=0.01, burst=120) as client,
        manager.running(client, leader_election=as_("a")),
    ):
        burst = [asyncio.create_task(client.request("GET", "/version")) for _ in range(130)]
        await eventually(lambda: sum(r.path == "/version" for r in proxy.requests) == 100)
        proxy.requests.clear()
        await eventually(lambda: sum(map(is_lease_write, proxy.requests)) >= 3, timeout=20)
        for task in burst:
            task.cancel()


@pytest.mark.parametrize("hours", [-1, 1])
async def test_expiry_ignores_the_other_holders_clock(client, namespace, as_, lease, hours):
    def renewed():
        now = datetime.now(UTC) + timedelta(hours=hours)
        return LeaseSpec(holder_identity="other", lease_duration_seconds=60, renew_time=now)

    await client.create(
        Lease(metadata=ObjectMeta(name="lock", namespace=namespace), spec=renewed())
    )
    manager = with_task()
    async with manager.running(client, leader_election=as_("a", 3, 2)):
        await consistently(lambda: not manager.is_leader, 0.5)
        last = renewed().replace(lease_duration_seconds=1)
        await client.replace((await lease()).replace(spec=last))
        await eventually(lambda: manager.is_leader)


async def test_deleting_the_lease_does_not_make_a_second_leader(client, namespace, as_, caplog):
    caplog.set_level("INFO")
    spec = LeaseSpec(holder_identity="other", lease_duration_seconds=60)
    await client.create(Lease(metadata=ObjectMeta(name="lock", namespace=namespace), spec=spec))
    manager = with_task()
    async with manager.running(client, leader_election=as_("a")):
        await eventually(lambda: "is held by other" in caplog.text)
        await client.delete(Lease, "lock", namespace=namespace)
        await consistently(lambda: not manager.is_leader, 0.5)


async def test_times_always_have_six_digits(proxy, proxied, as_, monkeypatch):
    monkeypatch.setattr(election, "utc_now", lambda: datetime(2030, 1, 1, tzinfo=UTC))
    manager = with_task()
    async with manager.running(proxied, leader_election=as_("a")):
        await eventually(lambda: manager.is_leader)
    spec = json.loads(next(filter(is_lease_write, proxy.requests)).body)["spec"]
    assert spec["renewTime"] == spec["acquireTime"] == "2030-01-01T00:00:00.000000Z"


async def test_a_lease_out_of_reach_is_a_problem_until_it_is_not(proxy, proxied, as_):
    end = proxy.intercept(lambda request: "/leases" in request.path, refuse(403), times=None)
    manager = with_task()
    async with manager.running(proxied, leader_election=as_("a")):
        (problem,) = await eventually(manager.problems)
        assert re.fullmatch(r"the Lease .*/lock: injected 403", problem)
        end()
        await eventually(lambda: manager.story and not manager.problems())


async def test_mistakes_are_named(client):
    with pytest.raises(ValueError, match="renew deadline < lease duration"):
        LeaderElection(renew_deadline=15)
    with pytest.raises(Invalid, match="No_Good"):
        await with_task().run(client, leader_election=LeaderElection("No_Good"))


async def test_leadership_passes_to_client_go_and_back(plane, client, namespace, as_, lease):
    async def holder():
        return (await lease()).spec.holder_identity

    async def go_leads():
        return await holder() not in ("", "a")

    first, second = with_task(), with_task()
    async with first.running(client, leader_election=as_("a")):
        await eventually(lambda: first.is_leader)
        go = await plane.spawn(
            "go-candidate",
            [
                plane.binary("kube-controller-manager"),
                f"--kubeconfig={plane.kubeconfig}",
                "--secure-port=0",
                "--controllers=ttl",
                "--leader-elect-resource-name=lock",
                f"--leader-elect-resource-namespace={namespace}",
                "--leader-elect-lease-duration=4s",
                "--leader-elect-renew-deadline=3s",
                "--leader-elect-retry-period=200ms",
                "-v=4",
            ],
        )
        await eventually(lambda: "lock is held by a and has not" in go.log.read_text(), timeout=60)
        assert await holder() == "a"
    try:
        await eventually(go_leads)
        async with second.running(client, leader_election=as_("b")):
            await consistently(lambda: not second.is_leader, 4.5)
            await go.stop()
            await eventually(lambda: second.is_leader)
            assert (await lease()).spec.lease_transitions == 2
    finally:
        await go.stop()
