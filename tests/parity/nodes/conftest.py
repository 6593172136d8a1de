"""These scenarios depend on every node there is, so each file has a control plane to itself."""

import pytest

from manager_under_test import Managers, audit_arguments
from node_driver import Fleet
from own_loop import run_on_own_loop
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.testing import ControlPlane


@pytest.fixture(scope="module")
def audit_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="module")
def plane(audit_directory):
    arguments = [*audit_arguments(audit_directory), "--disable-admission-plugins=ServiceAccount"]
    plane = run_on_own_loop(ControlPlane(scheduler=False, api_server_args=arguments).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


@pytest.fixture(scope="module")
def managers(plane, audit_directory):
    return Managers(plane, audit_directory)


@pytest.fixture
async def fleet(client, namespace):
    yield Fleet(client, namespace)
    await client.delete_collection(Pod, namespace=namespace, grace_period_seconds=0)
    await client.delete_collection(Node)
