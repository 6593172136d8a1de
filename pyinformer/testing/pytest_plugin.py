"""pytest fixtures for operators, on a real control plane.

pytest loads this wherever pyinformer is installed, so it imports the library only inside the
fixtures, and nothing in it runs unless a test asks.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pyinformer.client import Client
    from pyinformer.runtime import Manager
    from pyinformer.testing import ControlPlane, FaultProxy, SimulatedNodes

_SYNC_SECONDS = 60


def _async_fixture(function: Callable[..., Any]) -> Any:
    """pytest-asyncio's own decorator serves its strict mode and its auto mode alike."""
    try:
        import pytest_asyncio
    except ImportError:

        def unavailable() -> None:
            pytest.fail(
                f"{function.__name__} needs pytest-asyncio; "
                "install pyinformer with its 'testing' extra",
                pytrace=False,
            )

        unavailable.__doc__ = function.__doc__
        return pytest.fixture(unavailable, name=function.__name__)
    return pytest_asyncio.fixture(function)


@pytest.fixture(scope="session")
def kube_plane_options() -> dict[str, Any]:
    """The arguments of `ControlPlane` for `kube_plane`. Override it in your conftest.py."""
    return {}


@pytest.fixture(scope="session")
def kube_plane(kube_plane_options: dict[str, Any]) -> Iterator[ControlPlane]:
    """etcd, kube-apiserver and kube-scheduler, shared by all tests."""
    from pyinformer.testing import ControlPlane

    # With a factory, the runner leaves alone the current loop, which may be the tests' own.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        plane = runner.run(ControlPlane(**kube_plane_options).__aenter__())
        yield plane
        runner.run(plane.__aexit__())


@_async_fixture
async def kube_client(kube_plane: ControlPlane) -> AsyncIterator[Client]:
    """An administrator's client, with no rate limit."""
    from pyinformer.client import Client

    async with Client.connect(kubeconfig=kube_plane.kubeconfig, qps=None) as client:
        yield client


@_async_fixture
async def kube_namespace(kube_client: Client) -> AsyncIterator[str]:
    """The name of a new namespace that admits pods. It goes, with its objects, after the test."""
    from pyinformer.testing.namespaces import fresh_namespace

    async with fresh_namespace(kube_client) as name:
        yield name


@_async_fixture
async def kube_nodes(kube_client: Client) -> AsyncIterator[SimulatedNodes]:
    """Three simulated nodes, on which pods start and get ready. They go after the test."""
    from pyinformer.api.core.v1 import Node
    from pyinformer.client import NotFound
    from pyinformer.testing import SimulatedNodes

    async with SimulatedNodes(kube_client) as nodes:
        yield nodes
    for name in nodes.names:
        with suppress(NotFound):
            await kube_client.delete(Node, name)


@_async_fixture
async def kube_faults(kube_plane: ControlPlane) -> AsyncIterator[FaultProxy]:
    """A `FaultProxy`. Only a client that is given its `kubeconfig` meets the faults."""
    from pyinformer.testing import FaultProxy

    async with FaultProxy(kube_plane) as proxy:
        yield proxy


@_async_fixture
async def kube_run_manager(
    kube_plane: ControlPlane, kube_client: Client, kube_namespace: str
) -> AsyncIterator[Callable[[Manager], Awaitable[None]]]:
    """`await kube_run_manager(manager)` installs its CRDs, starts it and waits until it has synced.

    The server calls its webhooks. It stops after the test, before `kube_namespace` is cleared out.
    """
    from pyinformer.testing.webhooks import running_with_webhooks

    async with AsyncExitStack() as stack:

        async def run(manager: Manager) -> None:
            await stack.enter_async_context(
                running_with_webhooks(manager, kube_client, kube_plane.directory)
            )
            await manager.wait_for_sync(_SYNC_SECONDS)

        yield run
