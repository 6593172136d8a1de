"""Each operator here meets only the plans that matter to it. `make perturb` gives it all."""

import re
import sys
from pathlib import Path

import pytest

from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ConfigMap
from tests.perturbation.operators import gadgets
from tests.perturbation.operators.cases import FAULTY, SOUND
from tests.perturbation.scenarios.scenario import create
from workloads import workload

GUIDE = (Path(__file__).parents[2] / "docs/guides/resilience.md").read_text()
OPERATORS = gadgets.__package__
PLAIN = f"{OPERATORS}.sound:plain"


# A restore is slow, and test_assert_resilient.py has that one.
@pytest.mark.parametrize(
    "case",
    [case for case in FAULTY if "restore" not in case.plans],
    ids=lambda case: f"{case.name}-{case.plans}",
)
def test_a_mistake_is_found(check, case):
    report = check(case.target, case.steps, 2, only=[case.plans])
    assert case.difference in report.failed[case.plans]
    assert report.failed[case.plans].endswith(f'pass only="{case.plans}".')


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case.name)
def test_a_sound_operator_passes(check, case):
    report = check(case.target, case.steps, 5, only=[case.plans], budget=2)
    assert (report.failed, bool(report.passed)) == ({}, True)


def test_the_guide_finds_its_mistake_and_mends_it(check, tmp_path, monkeypatch):
    faulty, test, mended = re.findall(r"(?ms)^```python\n(.*?)^```", GUIDE)
    (printed,) = re.findall(r"(?ms)^```text\n(.*?)\n```", GUIDE)
    (plan,) = re.findall(r'only="(.*)"', printed)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "backups.py").write_text(faulty)
    exec(test, names := {})
    monkeypatch.delitem(sys.modules, "backups")

    async def record(*arguments):
        names["given"] = arguments

    with pytest.raises(StopIteration):
        names["test_backups_are_resilient"](record).send(None)
    account = check(*names["given"], 2, only=[plan]).failed[plan]
    start, end = printed.split("...\n")
    assert (account[: len(start)], account[-len(end) :]) == (start, end)
    (tmp_path / "backups.py").write_text(faulty.partition("@manager.controller")[0] + mended)
    report = check(*names["given"], 5, only=["lose:1:create", "kill:1:create"])
    assert (report.failed, len(report.passed)) == ({}, 2)


def test_a_go_binary_that_speaks_protobuf(check):
    def command(plane):
        flags = "--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"
        return [plane.binary("kube-controller-manager"), *flags, "--controllers=replicaset"]

    plan = "refuse-500:1:create:pods/web-*"
    report = check(command, [create(workload(ReplicaSet, 1))], 10, only=[plan])
    assert report.passed == [plan]
    assert "kill:1:update:replicasets/web/status" in report.plans


def test_a_field_can_be_ignored(check):
    arguments = f"{OPERATORS}.faulty:swallows_a_refusal", [gadgets.create, gadgets.grow], 2
    report = check(*arguments, only=["refuse-500:2"], ignore=["ConfigMap.data"])
    assert report.passed == ["refuse-500:2:apply:configmaps/gadget"]


def test_a_step_that_asserts_fails_its_plan(check):
    async def is_written(client, namespace):
        (found,) = await client.list(ConfigMap, namespace=namespace)
        assert found.data["size"] == "2", "the size is stale"

    steps = [gadgets.create, gadgets.grow, is_written]
    operator = f"{OPERATORS}.faulty:swallows_a_refusal"
    report = check(operator, steps, 2, only=["refuse-500:2"], ignore=["ConfigMap"])
    (account,) = report.failed.values()
    assert "step 3 (is_written) raised AssertionError: the size is stale" in account


def test_the_first_step_waits_for_what_the_operator_makes_at_its_start(check):
    async def create_with_settings(client, namespace):
        await client.get(ConfigMap, "settings", namespace=namespace)
        await gadgets.create(client, namespace)

    operator = f"{OPERATORS}.sound:prepares_namespaces"
    report = check(operator, [create_with_settings], 10, only=["restart"])
    assert report.passed == ["restart:1"]


async def gives_up(client, namespace):
    pytest.fail("no good")


async def does_nothing(client, namespace):
    pass


@pytest.mark.parametrize(
    ("operator", "step", "message"),
    [
        ("no_such_module", gadgets.create, "does not start.*there is no module 'no_such_module'"),
        (lambda _: ["sh", "-c", "echo no config"], gadgets.create, "exited by itself.*no config"),
        (PLAIN, gives_up, r"With no fault at all.*step 1 \(gives_up\) raised Failed: no good"),
        (PLAIN, does_nothing, "the operator changed nothing"),
        (f"{OPERATORS}.faulty:lacks_a_permission", gadgets.create, r"add Permission\(ConfigMap"),
        (f"{OPERATORS}.faulty:runs_away", gadgets.create, "it never settles"),
    ],
    ids=["no-module", "exit", "failing-step", "idle-step", "rbac", "runaway"],
)
def test_a_scenario_that_fails_calmly_says_why(check, monkeypatch, operator, step, message):
    monkeypatch.setattr("pyinformer.testing.perturbation.run._MOST_OBJECTS", 20)
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        check(operator, [step], 1)
