"""These scenarios share a control plane that has the gates on, and start managers of their own."""

import pytest

from gated.cluster import gated_cluster, gated_plane
from own_loop import run_on_own_loop


@pytest.fixture(scope="module")
def audit_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="module")
def plane(audit_directory):
    plane = run_on_own_loop(gated_plane(audit_directory).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


@pytest.fixture(autouse=True)
def _manager_stays_sound():
    """No manager is shared."""


@pytest.fixture
async def cluster(plane, audit_directory):
    async with gated_cluster(plane, audit_directory) as cluster:
        yield cluster
