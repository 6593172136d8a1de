"""pytest fixtures for operators, on a real control plane.

pytest loads this wherever pyinformer is installed, so it imports the library only inside the
fixtures, and nothing in it runs unless a test asks.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from pyinformer.client import Client
    from pyinformer.runtime import Manager
    from pyinformer.testing import (
        ControlPlane,
        FaultProxy,
        Process,
        ResilienceReport,
        SimulatedNodes,
    )
    from pyinformer.testing.logged_failures import LoggedFailures

_SYNC_SECONDS = 60
_RESILIENCE = "resilience"
_FAILURES_UNDER_RBAC: pytest.StashKey[LoggedFailures] = pytest.StashKey()


class RunManager(Protocol):
    async def __call__(self, manager: Manager, *, rbac: bool = True) -> None: ...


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """However a test fails, it says what its managers' RBAC has refused."""
    report = yield
    if report.failed and call.excinfo and (failures := item.stash.get(_FAILURES_UNDER_RBAC, None)):
        from pyinformer.testing.logged_failures import missing_permission

        advice = {*failures.missing_permissions, missing_permission(str(call.excinfo.value))}
        lines = [
            "The manager ran under the RBAC of its manifests.",
            *sorted(filter(None, advice)),
            "kube_run_manager(manager, rbac=False) gives it an administrator's rights instead.",
        ]
        # A section of the report itself would be hidden by --show-capture=no.
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section("RBAC", "\n".join(lines))
    return report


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
async def kube_nodes(
    kube_plane: ControlPlane, kube_client: Client
) -> AsyncIterator[SimulatedNodes]:
    """Three simulated nodes, on which pods start and get ready. They go after the test."""
    from pyinformer.api.core.v1 import Node
    from pyinformer.client import NotFound
    from pyinformer.testing import SimulatedNodes
    from pyinformer.testing.local_cluster import fixture_nodes

    async with SimulatedNodes(kube_client) as nodes:
        fixture_nodes[kube_plane] = nodes
        yield nodes
        del fixture_nodes[kube_plane]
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
    from pyinformer.testing.local_cluster import fixture_controllers, running_kcm
    from pyinformer.testing.provisioner import simulated_storage

    async with simulated_storage(kube_client), running_kcm(kube_plane, kube_client) as kcm:
        fixture_controllers.add(kube_plane)
        yield kcm
        fixture_controllers.remove(kube_plane)


@_async_fixture
async def kube_faults(kube_plane: ControlPlane) -> AsyncIterator[FaultProxy]:
    """A `FaultProxy`. Only a client that is given its `kubeconfig` meets the faults."""
    from pyinformer.testing import FaultProxy

    async with FaultProxy(kube_plane) as proxy:
        yield proxy


@pytest.fixture
def kube_assert_resilient(
    request: pytest.FixtureRequest, kube_plane: ControlPlane
) -> Callable[..., Awaitable[ResilienceReport]]:
    """`await kube_assert_resilient("module:name", steps)` is `assert_resilient` on `kube_plane`.

    A terminal shows its progress, and the session's summary says how many plans were run.
    """
    from pyinformer.testing import assert_resilient

    async def check(*arguments: Any, **options: Any) -> ResilienceReport:
        __tracebackhide__ = True
        with _status_line(request.config) as show:
            report = await assert_resilient(kube_plane, *arguments, **{"progress": show, **options})
        request.node.user_properties.append((_RESILIENCE, str(report)))
        return report

    return check


@contextmanager
def _status_line(config: pytest.Config) -> Iterator[Callable[[str], None]]:
    """Prints each text as the test's output, and shows it on a terminal in place of the last."""
    terminal, capture = map(config.pluginmanager.getplugin, ("terminalreporter", "capturemanager"))

    def show(text: str) -> None:
        if text:
            print(text, flush=True)
        if terminal and capture and terminal.isatty and config.getoption("capture") != "no":
            with capture.global_and_fixture_disabled():
                # The cursor returns to its place, and a text that is too long does not wrap.
                terminal.write(f"\x1b7\x1b[?7l\x1b[K {text}\x1b[?7h\x1b8", flush=True)

    try:
        yield show
    finally:
        show("")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for report in terminalreporter.stats.get("passed", ()):
        for name, summary in getattr(report, "user_properties", ()):
            if name == _RESILIENCE:
                terminalreporter.write_line(f"{report.nodeid}: {summary}")


@_async_fixture
async def kube_run_manager(
    request: pytest.FixtureRequest,
    kube_plane: ControlPlane,
    kube_client: Client,
    kube_namespace: str,
) -> AsyncIterator[RunManager]:
    """`await kube_run_manager(manager)` installs its CRDs, starts it and waits until it has synced.

    It runs as its ServiceAccount, and may do only what its manifests allow, unless `rbac=False`.
    The server calls its webhooks. It stops after the test, before `kube_namespace` is cleared out.
    """
    from pyinformer.testing.accounts import service_account
    from pyinformer.testing.logged_failures import logged_failures
    from pyinformer.testing.webhooks import running_with_webhooks

    async with AsyncExitStack() as stack:
        failures = stack.enter_context(logged_failures())
        accounts = Counter[str]()

        async def run(manager: Manager, *, rbac: bool = True) -> None:
            enter, client = stack.enter_async_context, None
            if rbac:
                request.node.stash[_FAILURES_UNDER_RBAC] = failures
                accounts[manager.name] += 1
                suffix = f"-{count}" if (count := accounts[manager.name]) > 1 else ""
                client = await enter(service_account(manager, kube_client, suffix))
            await enter(running_with_webhooks(manager, kube_client, kube_plane.directory, client))
            await manager.wait_for_sync(_SYNC_SECONDS)

        yield run
