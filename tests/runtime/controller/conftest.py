"""The fixture `mode` runs a test's managers in each of the ways in which a manager can run."""

from contextlib import asynccontextmanager

import pytest

from pyinformer import Manager
from pyinformer.cache.informer import wait_for_all
from pyinformer.runtime import LeaderElection, Sharding
from waiting import eventually

_TIMES = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.5}


def _is_at_work(manager):
    runners = [r for cluster in manager._running._clusters.values() for r in cluster.runners]
    gates = [runner.services.gate for runner in runners]
    has_all_shards = len(manager.shards) in (0, 4)
    return (
        has_all_shards
        and all(r.has_started for r in runners)
        and all(gate.permits() == gate._outer.permits() for gate in gates)
    )


@pytest.fixture(params=["alone", "elected", "sharded", "added"])
def mode(request, monkeypatch, namespace):
    """For "added", the one control plane is added as a cluster, and the controllers run there."""
    running, wait_for_sync = Manager.running, Manager.wait_for_sync
    options = {
        "elected": {"leader_election": LeaderElection(namespace=namespace, **_TIMES)},
        "sharded": {"sharding": Sharding(4, namespace=namespace, **_TIMES)},
    }.get(request.param, {})

    @asynccontextmanager
    async def running_so(manager, client):
        if request.param != "added":
            async with running(manager, client, **options):
                yield
            return
        for added in manager.spec.controllers.values():
            added.controller.declaration.options["each_cluster"] = True
        async with manager.cluster("added", client, timeout=60), running(manager, client):
            yield

    async def wait_until_at_work(manager, timeout=None):
        await wait_for_sync(manager, timeout)
        for added in manager._running._added.values():
            await wait_for_all([*added.cluster.informers.values()], timeout)
        await eventually(lambda: _is_at_work(manager))

    monkeypatch.setattr(Manager, "running", running_so)
    monkeypatch.setattr(Manager, "wait_for_sync", wait_until_at_work)
    return request.param
