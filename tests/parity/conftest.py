"""Scenarios that must pass with kcm and, given `--manager=go`, with kube-controller-manager.

They see a manager only through the API server. A file may set `CONTROLLERS` and `FLAGS` for the
manager that it needs. Nothing is cleaned up: each scenario has a namespace of its own.
"""

from contextlib import asynccontextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from certificates import rsa_key, write_key
from manager_under_test import Managers, audit_arguments
from own_loop import run_on_own_loop
from pyinformer import Client
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ReplicationController, ServiceAccount
from pyinformer.testing import ControlPlane, PodBehaviour, SimulatedNodes
from rollout_driver import Rollout
from sandbox import Sandbox
from waiting import eventually
from workloads import NEVER_READY, deployment, with_metadata

CONTROLLERS = [
    "serviceaccount",
    "replicaset",
    "replicationcontroller",
    "deployment",
]


@pytest.fixture(scope="session")
def audit_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="session")
def rsa_key_file(tmp_path_factory):
    """The server takes tokens signed with this, as with its own ECDSA `service-account.key`."""
    return write_key(tmp_path_factory.mktemp("keys") / "rsa.key", rsa_key())


@pytest.fixture(scope="session")
def plane(audit_directory, rsa_key_file):
    dual_stack = "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112"
    arguments = [*audit_arguments(audit_directory), dual_stack]
    arguments += ["--enable-bootstrap-token-auth", f"--service-account-key-file={rsa_key_file}"]
    plane = run_on_own_loop(ControlPlane(api_server_args=arguments).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


@pytest.fixture(scope="session")
def behave(plane):
    """`SimulatedNodes.behave`, of nodes that outlive each test's event loop in a thread."""

    @asynccontextmanager
    async def running():
        async with (
            Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
            SimulatedNodes(client) as nodes,
        ):
            nodes.behave(PodBehaviour(ready_after=None), image=NEVER_READY)
            yield nodes

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(running()) as nodes:
        yield lambda behaviour, **match: portal.call(partial(nodes.behave, behaviour, **match))


@pytest.fixture(scope="session")
def managers(plane, audit_directory):
    return Managers(plane, audit_directory)


@pytest.fixture(scope="module")
def manager(managers, pytestconfig, request):
    controllers = getattr(request.module, "CONTROLLERS", CONTROLLERS)
    flags = getattr(request.module, "FLAGS", [])
    return run_on_own_loop(
        managers.switch_to(pytestconfig.getoption("manager"), controllers, flags)
    )


@pytest.fixture(autouse=True)
def _manager_stays_sound(manager):
    yield
    if problems := manager.take_problems():
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # After the last teardown there is no log left to read.
    if report.failed and report.when != "teardown" and (manager := item.funcargs.get("manager")):
        report.sections.append(("the end of the manager's log", manager.tail()))
    return report


@pytest.fixture
async def ns(client, namespace, plane, behave, manager):
    """A fresh namespace, once it has the service account that its pods need."""
    sandbox = Sandbox(client, namespace, plane, behave)

    async def admits_pods():
        if manager.process.exit_code is not None:
            pytest.fail("the manager is not running", pytrace=False)
        return await sandbox.list(ServiceAccount)

    await eventually(admits_pods, timeout=60)
    return sandbox


@pytest.fixture(params=[ReplicaSet, ReplicationController], ids=["rs", "rc"])
def kind(request):
    return request.param


@pytest.fixture
def source(kind):
    """The name of `kind`'s controller, as an Event source and as a service account."""
    return "replicaset-controller" if kind is ReplicaSet else "replication-controller"


@pytest.fixture
def deploy(ns):
    """Creates a Deployment and gives its `Rollout`, by default once that is complete."""

    async def deploy(replicas, *, wait=True, metadata=None, **spec):
        manifest = with_metadata(deployment(replicas, **spec), **metadata or {})
        rollout = Rollout(ns, await ns.create(manifest))
        if wait:
            await rollout.completes()
        return rollout

    return deploy
