"""pytest fixtures for operators, on a real control plane.

pytest loads this wherever pyinformer is installed, so it imports the library only inside the
fixtures, and nothing in it runs unless a test asks.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from pyinformer.client import Client
    from pyinformer.runtime import Manager
    from pyinformer.testing import ControlPlane, FaultProxy, Process, SimulatedNodes

_SYNC_SECONDS = 60


class RunManager(Protocol):
    async def __call__(self, manager: Manager, *, rbac: bool = False) -> None: ...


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
    from pyinformer.testing.logged_failures import logged_failures

    # A reconcile may fail before `eventually` is called, which must still be able to show that.
    with logged_failures():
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
async def kube_controllers(
    kube_plane: ControlPlane, kube_client: Client, kube_nodes: SimulatedNodes
) -> AsyncIterator[Process]:
    """kcm, with `kube_nodes` and a default StorageClass, until the test ends.

    Workloads get their pods, claims their volumes, and garbage is collected.
    """
    from pyinformer.testing.local_cluster import running_kcm
    from pyinformer.testing.provisioner import simulated_storage

    async with simulated_storage(kube_client), running_kcm(kube_plane, kube_client) as kcm:
        yield kcm


@_async_fixture
async def kube_faults(kube_plane: ControlPlane) -> AsyncIterator[FaultProxy]:
    """A `FaultProxy`. Only a client that is given its `kubeconfig` meets the faults."""
    from pyinformer.testing import FaultProxy

    async with FaultProxy(kube_plane) as proxy:
        yield proxy


@_async_fixture
async def kube_run_manager(
    kube_plane: ControlPlane, kube_client: Client, kube_namespace: str
) -> AsyncIterator[RunManager]:
    """`await kube_run_manager(manager)` installs its CRDs, starts it and waits until it has synced.

    With `rbac=True` it runs as its ServiceAccount, and may do only what its manifests allow.
    The server calls its webhooks. It stops after the test, before `kube_namespace` is cleared out.
    """
    from pyinformer.testing.accounts import service_account
    from pyinformer.testing.webhooks import running_with_webhooks

    async with AsyncExitStack() as stack:

        async def run(manager: Manager, *, rbac: bool = False) -> None:
            enter = stack.enter_async_context
            client = await enter(service_account(manager, kube_client)) if rbac else None
            await enter(running_with_webhooks(manager, kube_client, kube_plane.directory, client))
            await manager.wait_for_sync(_SYNC_SECONDS)

        yield run
