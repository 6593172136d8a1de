"""A reconcile that blocks the event loop."""

import asyncio
import inspect
import threading
import urllib.request
from urllib.error import HTTPError

import pytest

from pyinformer import Manager
from pyinformer.api.authentication.v1 import TokenRequest
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import RoleBinding
from pyinformer.runtime import LeaderElection, LeadershipLost, Serving
from pyinformer.runtime.observe import stalls
from waiting import eventually


@pytest.fixture(autouse=True)
def _no_blocking_calls():
    """These tests make such calls on purpose."""


@pytest.fixture(autouse=True)
def _no_stall_reports():
    """These tests are about the reports."""


def election(namespace, deadline):
    return LeaderElection(
        "lock", namespace=namespace, lease_duration=60, renew_deadline=deadline, retry_period=0.2
    )


def healthz(manager):
    try:
        with urllib.request.urlopen(f"http://{manager.addresses['health']}/healthz") as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


async def test_it_keeps_the_lease_and_the_probe_and_is_named(
    client, kind, create_widget, namespace, caplog
):
    manager, seen = Manager("test"), []

    @manager.controller(kind, name="sleeper")
    async def reconcile(widget, ctx):
        if not seen:
            seen.append(inspect.currentframe().f_lineno + 1)
            threading.Event().wait(6)
            seen.append(healthz(manager))
            await ctx.set_status(widget, {"seen": 1})
            seen.append("written")

    await create_widget()
    serving = Serving(health="127.0.0.1:0")
    async with manager.running(client, leader_election=election(namespace, 4), serving=serving):
        await eventually(lambda: len(seen) == 3, timeout=60)
        await eventually(lambda: "was blocked" in caplog.text)
        assert manager.is_leader
    line = f"{__file__}:{seen[0]} in reconcile"
    assert seen[1:] == [(200, "ok\n"), "written"]
    named = [r for r in caplog.records if r.name == stalls.log.name and r.controller == "sleeper"]
    assert [" has been blocked " in r.message for r in named] == [True, False]
    assert all(r.message.endswith(f"by 'sleeper' on '{namespace}/w' at {line}") for r in named)
    labels = {"controller": "sleeper", "line": line}
    assert manager.metrics.get_sample_value("pyinformer_event_loop_stalls_total", labels) == 1
    latest = "pyinformer_event_loop_last_stall_seconds", {**labels, "key": f"{namespace}/w"}
    assert manager.metrics.get_sample_value(*latest) > 4


async def test_past_the_limit_it_is_unhealthy_and_gives_the_lease_up(client, namespace):
    manager, seen = Manager("test", stall_limit=2), []

    @manager.task()
    async def wedged(ctx):
        for _ in range(600):
            if not manager.is_leader:
                break
            threading.Event().wait(0.1)
        seen.extend([healthz(manager), manager.is_healthy])
        await asyncio.Event().wait()

    serving = Serving(health="127.0.0.1:0")
    with pytest.raises(LeadershipLost, match="the event loop has been blocked for over 2 s"):
        await manager.run(client, leader_election=election(namespace, 3), serving=serving)
    assert seen == [(503, "the event loop has been blocked for over 2 s\n"), False]
    assert (await client.get(Lease, "lock", namespace=namespace)).spec.holder_identity == ""


async def test_the_lease_is_renewed_with_a_token_that_has_replaced_a_refused_one(client, namespace):
    tokens = client.subresource(ServiceAccount, "elector", "token", namespace=namespace)
    await client.create(ServiceAccount(metadata=ObjectMeta(name="elector", namespace=namespace)))
    binding = {
        "metadata": {"name": "elector", "namespace": namespace},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "elector", "namespace": namespace}],
    }
    await client.create(RoleBinding.from_dict(binding))
    valid = (await tokens.create(TokenRequest(spec={}))).status.token
    issued = iter(["refused", valid])

    async def token():
        return next(issued), 3600

    manager = Manager("test")
    async with manager.running(client.derive(token=token), leader_election=election(namespace, 30)):
        await eventually(lambda: manager.is_leader)
    assert next(issued, None) is None


async def test_no_thread_outlives_the_manager(client):
    def side_loops():
        return {thread for thread in threading.enumerate() if "side-loop" in thread.name}

    before = side_loops()
    async with Manager("test").running(client):
        (own,) = side_loops() - before
    await eventually(lambda: not own.is_alive())
