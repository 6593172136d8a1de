"""A real cluster of two nodes, which kubeadm set up with kcm.

`client` and `namespace` are as in the other tests, but on this cluster. Its nodes have the image
`tools.e2e.images.BUSYBOX`. A test leaves both nodes ready and schedulable.
"""

import re
import uuid

import pytest

from pyinformer import Client
from pyinformer.api.core.v1 import Namespace, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import eventually
from tools.e2e.cluster import Cluster
from tools.e2e.commands import E2EError
from tools.e2e.sandbox import SCRATCH


@pytest.fixture(scope="session", autouse=True)
def _in_the_sandbox():
    if not SCRATCH.is_mount():
        pytest.exit("these tests need their sandbox: make e2e ARGS=tests/e2e/FILE", 4)


@pytest.fixture(scope="session")
def cluster():
    """At the end, kcm must not have restarted, met a bug or lacked a permission."""
    with Cluster(kcm=True) as cluster:
        cluster.join()
        yield cluster
        # The kubelet starts a new file when it restarts a container.
        (log,) = cluster.control_plane.path("/var/log/pods").glob("*controller-manager*/*/*.log")
        assert log.name == "0.log"
        assert re.findall(r".*(?:Traceback|is forbidden: User).*", log.read_text()) == []


@pytest.fixture
async def client(cluster):
    """An administrator's."""
    async with Client.connect(kubeconfig=cluster.kubeconfig, qps=None) as client:
        yield client


@pytest.fixture
async def namespace(client):
    """Ready for pods, and deleted with them after the test."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    await client.create(Namespace(metadata=ObjectMeta(name=name)))
    await eventually(lambda: client.get(ServiceAccount, "default", namespace=name), 120)
    yield name
    await client.delete(Namespace, name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module with a cluster of its own can run beside the others, which share one."""
    for item in items:
        has_its_own = hasattr(item.module, "cluster")
        item.add_marker(pytest.mark.xdist_group(item.path.stem if has_its_own else "shared"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The sandbox keeps no file, so a failure's report holds the cluster's state and logs."""
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        for kinds in "nodes,pods", "events":
            try:
                state = cluster.kubectl("get", kinds, "--all-namespaces", "--output=wide")
            except E2EError as error:
                state = str(error)
            report.sections.append((kinds, state[-8000:]))
        report.sections.append(("logs", cluster.logs()))
    return report
