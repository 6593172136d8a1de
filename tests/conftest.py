import argparse
import asyncio
import re
import uuid

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings

from file_order import for_workers
from planes import running_plane, skip_what_custom_kinds_cannot_do
from pyinformer import Client
from pyinformer.api.core.v1 import Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.observe import stalls
from pyinformer.testing import FaultProxy
from pyinformer.testing.control_plane.binaries import fetch

pytest_plugins = ["own_managers", "side_by_side"]
pytest.register_assert_rewrite("gated")  # Its cases are tests, whose failures need their values.
collect_ignore = ["e2e"]  # `make e2e` runs these, in its sandbox.

# How quickly examples are drawn depends on what else the machine is doing.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.fixture(scope="session")
def plane():
    """An API server with no controllers, so that only the test changes anything.

    PodTemplates bypass the watch cache. So the server streams their lists even on an old etcd,
    and compacting etcd expires their versions and continue tokens at once.
    """
    arguments = ["--watch-cache-sizes=podtemplates#0", "--disable-admission-plugins=ServiceAccount"]
    with running_plane(*arguments) as plane:
        yield plane


@pytest.fixture
async def client(plane):
    async with Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client:
        yield client


@pytest.fixture
async def namespace(client):
    name = f"test-{uuid.uuid4().hex[:10]}"
    await client.create(Namespace(metadata=ObjectMeta(name=name)))
    return name


@pytest.fixture
async def proxy(plane):
    async with FaultProxy(plane) as proxy:
        yield proxy


@pytest.fixture
async def proxied(proxy):
    """An administrator's client whose traffic goes through `proxy`."""
    async with Client.connect(kubeconfig=proxy.kubeconfig, qps=None) as client:
        yield client


@pytest.fixture(scope="session")
def helm_program():
    failure = "cannot fetch helm from conda-forge: {error}"
    return fetch("helm-4", ["kubernetes-helm 4.*"], failure, lambda: None) / "helm"


@pytest.fixture(autouse=True)
def _no_blocking_calls():
    with blockbuster_ctx(["pyinformer.client", "pyinformer.cache", "pyinformer.runtime"]):
        yield


@pytest.fixture(autouse=True)
def _no_stall_reports(monkeypatch):
    """A busy machine holds up any loop, which tests of what is logged must not depend on."""
    monkeypatch.setattr(stalls.log, "disabled", True)


@pytest.fixture(autouse=True)
async def _no_leaked_tasks_or_sockets():
    before = asyncio.all_tasks()
    yield
    if leaked := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, leaked = await asyncio.wait(leaked, timeout=1)
    assert not leaked
    # A socket that is still open when the loop closes would fail some later test, once collected.
    transports = getattr(asyncio.get_running_loop(), "_transports", {})
    for _ in range(500):
        if not (unclosed := [t for t in transports.values() if getattr(t, "_sock", None)]):
            break
        await asyncio.sleep(0.01)
    assert not unclosed


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    skip_what_custom_kinds_cannot_do(items)
    if hasattr(config, "workerinput"):
        items[:] = for_workers(items)


def _seeds(text):
    seeds = []
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part.strip())
        span = found and range(int(found[1]), int(found[2] or found[1]) + 1)
        if not span or len(span) > 10_000:
            raise argparse.ArgumentTypeError(f"{part!r} is no seed, nor a range of up to 10,000")
        seeds += span
    return list(dict.fromkeys(seeds))


def pytest_addoption(parser):
    parser.addoption(
        "--manager",
        choices=["kcm", "go"],
        default="kcm",
        help="the controller manager that tests/parity runs against",
    )
    add = parser.getgroup("tests/comparison").addoption
    add("--seeds", type=_seeds, default="1-2", help="each area's sequences, such as 7 or 1-20,31")
    add("--steps", type=int, default=5, help="how many actions a sequence has")
    add("--areas", type=lambda text: text.split(","), help="modules of tests/comparison/areas")
