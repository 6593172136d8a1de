"""The counterparts run under every controller, so they have a control plane to themselves."""

from pathlib import Path

import pytest

from manager_under_test import Managers, audit_arguments
from own_loop import run_on_own_loop
from pyinformer.testing import ControlPlane

pytest.register_assert_rewrite(
    *(f"tests.parity.conformance.{file.stem}" for file in Path(__file__).parent.glob("*.py"))
)


@pytest.fixture(scope="module")
def audit_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("audit")


@pytest.fixture(scope="module")
def plane(audit_directory):
    arguments = audit_arguments(audit_directory)
    plane = run_on_own_loop(ControlPlane(api_server_args=arguments).__aenter__())
    yield plane
    run_on_own_loop(plane.__aexit__())


@pytest.fixture(scope="module")
def managers(plane, audit_directory):
    return Managers(plane, audit_directory)
