"""Runs the counterparts that `table.yaml` names side by side, each in a namespace of its own.

A counterpart is an async function in a module of this folder, and takes a `Sandbox`.
"""

import ast
import asyncio
import importlib
import uuid
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

from own_loop import run_on_own_loop
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap, Namespace, ServiceAccount
from pyinformer.testing import SimulatedNodes
from sandbox import Sandbox
from waiting import eventually

HERE = Path(__file__).parent
TABLE = yaml.safe_load((HERE / "table.yaml").read_text())
NAMED = {counterpart for rows in TABLE.values() for counterpart in rows.values()}
COUNTERPARTS = sorted(name for name in NAMED if "::" not in name)
# With more at a time, their polling would leave the manager no CPU.
_AT_A_TIME = 8


def functions_in(file):
    tree = ast.parse(file.read_text())
    return {node.name for node in tree.body if isinstance(node, ast.AsyncFunctionDef)}


def load(name):
    module, function = name.split(".")
    return getattr(importlib.import_module(f"tests.parity.conformance.{module}"), function)


async def run_side_by_side(plane, names):
    places = asyncio.Semaphore(_AT_A_TIME)

    async def run(counterpart):
        async with nullcontext() if hasattr(counterpart, "mostly_waits") else places:
            name = f"test-{uuid.uuid4().hex[:10]}"
            await client.create(Namespace(metadata={"name": name}))
            ns = Sandbox(client, name, plane, nodes.behave)
            # Upstream's framework waits for these two before every test.
            for kind in ServiceAccount, ConfigMap:
                await eventually(lambda kind=kind: ns.list(kind), timeout=120)
            await counterpart(ns)

    counterparts = [load(name) for name in names]
    async with (
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client) as nodes,
    ):
        errors = await asyncio.gather(*map(run, counterparts), return_exceptions=True)
    return dict(zip(names, errors, strict=True))


@pytest.fixture(scope="module")
def manager(plane, managers, pytestconfig):
    # Only the periodic pass corrects a quota's status that someone else has written.
    flags = ["--resource-quota-sync-period=10s", f"--root-ca-file={plane.ca_file}"]
    return run_on_own_loop(managers.switch_to(pytestconfig.getoption("manager"), ["*"], flags))


@pytest.fixture(scope="module")
def errors(plane, manager, request):
    """What each selected counterpart has raised, or None."""
    selected = [item for item in request.session.items if "errors" in item.fixturenames]
    names = [item.callspec.params["name"] for item in selected if item.path == request.path]
    return run_on_own_loop(run_side_by_side(plane, names))


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_counterpart(errors, name):
    if errors[name] is not None:
        raise errors[name]


def test_the_table_names_exactly_the_counterparts_that_exist():
    for elsewhere in NAMED - set(COUNTERPARTS):
        file, function = elsewhere.split("::")
        assert function in functions_in(HERE.parent / file)
    modules = set(HERE.glob("*.py")) - {HERE / "steps.py", Path(__file__)}
    defined = {f"{file.stem}.{function}" for file in modules for function in functions_in(file)}
    assert {name for name in defined if "._" not in name} == set(COUNTERPARTS)
