from contextlib import asynccontextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from pyinformer.testing import ControlPlane
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.operators import Command, ForkServer, ManagerOperator
from pyinformer.testing.perturbation.resilience import examine
from pyinformer.testing.perturbation.run import Scenario
from pyinformer.testing.perturbation.search import Choices


@pytest.fixture(scope="module")
def check():
    """What `assert_resilient` does once it has its copy, which here all tests of a file share."""

    @asynccontextmanager
    async def copy():
        async with (
            ControlPlane(scheduler=False) as plane,
            Cluster.copy_of(plane) as cluster,
            cluster.with_controllers(None),
            ForkServer.running(cluster.plane) as server,
        ):
            yield cluster, server

    async def check(cluster, server, operator, steps, patience, **choices):
        async def examined(tested):
            tested.patience = patience
            return await examine(Scenario(cluster, tested, steps), Choices(**choices), print)

        if not isinstance(operator, str):
            return await examined(Command(cluster, operator(cluster.plane), None))
        async with ManagerOperator.installed(server, operator) as manager:
            return await examined(manager)

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(copy()) as shared:
        yield lambda *given, **choices: portal.call(partial(check, *shared, *given, **choices))
