"""These scenarios start managers of their own, and change what the whole cluster shares."""

from contextlib import asynccontextmanager
from itertools import count

import pytest

from certificates import rsa_key, write_key
from manager_under_test import command
from own_loop import run_on_own_loop
from pyinformer.api.coordination.v1 import Lease
from pyinformer.testing import ControlPlane

_numbers = count(1)


@pytest.fixture(scope="package")
def next_key(tmp_path_factory):
    """The server takes tokens that are signed with this too."""
    return write_key(tmp_path_factory.mktemp("keys") / "next.key", rsa_key())


@pytest.fixture(scope="package")
def plane(next_key):
    arguments = [f"--service-account-key-file={next_key}"]
    plane = run_on_own_loop(ControlPlane(scheduler=False, api_server_args=arguments).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """No manager is shared."""


@pytest.fixture
def start(plane, pytestconfig):
    """Runs the manager under test for the length of a block, as the cluster's administrator."""

    @asynccontextmanager
    async def start(controllers, *flags):
        arguments = command(plane, pytestconfig.getoption("manager"), controllers)
        arguments += [f"--kubeconfig={plane.kubeconfig}", "--use-service-account-credentials=false"]
        process = await plane.spawn(f"manager-{next(_numbers)}", [*arguments, *flags])
        try:
            yield process
        finally:
            await process.stop()
            print(log := process.log.read_text()[-6000:])
        assert "Traceback" not in log

    return start


class Leases:
    """The Leases of one test, in its namespace. `flags` have a manager contend for `main`."""

    def __init__(self, client, namespace):
        self._client = client
        self._namespace = namespace
        self.flags = [
            *("--leader-elect", "--leader-elect-retry-period=200ms"),
            *("--leader-elect-resource-name=main", "--leader-elect-renew-deadline=4s"),
            f"--leader-elect-resource-namespace={namespace}",
        ]

    async def give(self, name, holder):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": 600}
        metadata = {"name": name, "namespace": self._namespace}
        lease = Lease.from_dict({"metadata": metadata, "spec": spec})
        await self._client.apply(lease, field_manager="test", force=True)

    async def holders(self):
        found = await self._client.list(Lease, namespace=self._namespace)
        return {each.name: each.spec.holder_identity for each in found}


@pytest.fixture
def leases(client, namespace):
    return Leases(client, namespace)
