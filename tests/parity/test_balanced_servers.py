"""A manager behind a TCP balancer, which leads some of its connections nowhere."""

from contextlib import asynccontextmanager

import pytest

from balancer import HANG, balancing, second_server
from waiting import eventually
from workloads import deployment

CONTROLLERS = ["serviceaccount"]

# No pod is scheduled, so that the time goes to the manager alone.
GATED = {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}


@pytest.fixture(scope="module")
def second(plane):
    with second_server(plane) as server:
        yield server


@pytest.fixture
def managed_through(managers, pytestconfig):
    @asynccontextmanager
    async def managed_through(*servers):
        implementation, controllers = (
            pytestconfig.getoption("manager"),
            ["deployment", "replicaset"],
        )
        async with (
            balancing(*servers) as balancer,
            managers.another(implementation, controllers, [f"--master={balancer.server}"]),
        ):
            yield balancer

    return managed_through


async def gets_pods(ns, name, count, timeout):
    created = await ns.create(deployment(count, name, template=GATED))

    async def has_counted_them():
        return (await ns.get(created)).status.replicas == count

    await eventually(has_counted_them, timeout)


async def test_pods_come_though_every_third_connection_hangs_before_its_handshake(
    ns, plane, managed_through
):
    async with managed_through(plane.server, plane.server, HANG):
        await gets_pods(ns, "first", 1, timeout=60)
        await gets_pods(ns, "web", 30, timeout=20)


async def test_a_manager_starts_and_works_beside_a_frozen_server(
    ns, plane, second, managed_through
):
    with second.frozen():
        async with managed_through(plane.server, second.server):
            await gets_pods(ns, "first", 1, timeout=60)
            await gets_pods(ns, "web", 30, timeout=20)


async def test_a_manager_leaves_a_server_that_freezes_with_all_of_its_connections(
    ns, plane, second, managed_through
):
    async with managed_through(second.server) as balancer:
        await gets_pods(ns, "first", 30, timeout=60)
        balancer.route_to(plane.server, second.server)
        with second.frozen():
            # Go's pings take 45 seconds, and each of its handshakes that hangs takes 10.
            await gets_pods(ns, "web", 30, timeout=90)
