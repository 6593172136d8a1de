"""Device taints. A custom kind stands in for DeviceTaintRule, which has no status in 1.34."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

import pytest

from gated.devices import BROKEN, Devices
from gated.migrations import conditions_of
from gated.turned_on import evicted
from kcm_controllers.nodes.device_taints import DeviceEvictionController, RuleStatusController
from kcm_controllers.nodes.device_taints.rule_status import Reach, condition_for
from kcm_controllers.nodes.device_taints.taints import Allocated, Toleration, deadline
from objects import fresh_group, install_crd
from pyinformer import Manager
from pyinformer.api.resource.v1 import DeviceTaint, DeviceTaintRule
from pyinformer.testing import refuse
from sandbox import Sandbox, becomes
from waiting import eventually

TAINT = DeviceTaint(
    key="k", value="v", effect="NoExecute", time_added=datetime.fromtimestamp(100, UTC)
)


def toleration(seconds=None, key="k", operator="Exists", value="", effect="NoExecute"):
    return Toleration(key, operator, value, effect, seconds)


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        ([], 100),
        ([toleration()], None),
        ([toleration(key="")], None),
        ([toleration(key="other")], 100),
        ([toleration(operator="Equal", value="v")], None),
        ([toleration(operator="Equal", value="w")], 100),
        ([toleration(effect="NoSchedule")], 100),
        ([toleration(60), toleration(30)], 130),
        ([toleration(30), toleration()], None),
        ([toleration(-5)], 100),
        ([toleration(2**63 - 1)], 2.0**63),
    ],
)
def test_when_a_taint_evicts(tolerations, expected):
    assert deadline(TAINT, Allocated(tolerations=tolerations)) == expected


@pytest.mark.parametrize(
    ("effect", "reach", "count", "expected"),
    [
        ("NoExecute", Reach(), 0, "False NotStarted "),
        ("NoExecute", Reach(), 2, "False Completed 2 pods evicted since starting the controller."),
        (
            "NoExecute",
            Reach(pods=1, namespaces=1),
            0,
            "True PodsPendingEviction 1 pod needs to be evicted in 1 namespace.",
        ),
        (
            "NoExecute",
            Reach(pods=3, namespaces=2),
            1,
            "True PodsPendingEviction 3 pods need to be evicted in 2 different namespaces. "
            "1 pod evicted since starting the controller.",
        ),
        (
            "NoSchedule",
            Reach(pods=3),
            0,
            "False OtherEffect Eviction only happens for the NoExecute effect.",
        ),
    ],
)
def test_a_rules_condition(effect, reach, count, expected):
    assert " ".join(condition_for(effect, reach, count)) == expected


@pytest.fixture
async def kind(client):
    await install_crd(client, group := fresh_group(), "Rule", "rules", "Cluster")

    class Rule(DeviceTaintRule, group=group, version="v1", plural="rules", namespaced=False):
        pass

    return Rule


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, None)


@asynccontextmanager
async def evicting(client, ns, kind):
    manager = Manager("test", namespace=ns.name, report_errors=False)
    manager.add(eviction := DeviceEvictionController(kind))
    manager.add(RuleStatusController(kind, eviction.evicted, period=0.1))
    async with manager.running(client):
        await manager.wait_for_sync(30)
        yield


async def test_a_rule_reports_what_it_would_do_and_has_done(ns, kind, proxy, proxied):
    async def said():
        found = (await conditions_of(ns.client, rule)).get("EvictionInProgress")
        return found and (found.reason, found.message.partition(" if the")[0])

    devices = Devices(ns)
    await devices.publish("p", a=[], b=[])
    await devices.user("user", "p", "a")
    rule = await devices.rule("r", {**BROKEN, "effect": "None"}, kind)
    relent = proxy.intercept(lambda request: request.method == "DELETE", refuse(409), times=None)
    async with evicting(proxied, ns, kind):
        selected = "2 published devices selected. 1 allocated device selected."
        await becomes(said, ("NoEffect", f"{selected} 1 pod would be evicted in 1 namespace"))
        await ns.client.patch(kind, rule.name, {"spec": {"taint": BROKEN}})
        await becomes(said, ("PodsPendingEviction", "1 pod needs to be evicted in 1 namespace."))
        await eventually(lambda: any(request.method == "DELETE" for request in proxy.requests))
        relent()
        await becomes(
            said, completed := ("Completed", "1 pod evicted since starting the controller.")
        )
    assert await evicted(ns) == {"user"}

    # The next process leaves that as it is. One worker takes the rules in turn.
    async with evicting(proxied, ns, kind):
        later = await devices.rule("later", kind=kind, pool="none")
        await eventually(partial(conditions_of, ns.client, later))
    assert await said() == completed


async def test_a_taint_that_is_gone_unseen_evicts_nobody(ns, kind, proxy, proxied):
    devices = Devices(ns)
    rule = await devices.rule("r", kind=kind)
    async with evicting(proxied, ns, kind):
        proxy.pause_watches("rules")
        await ns.client.delete(kind, rule.name)
        pod = await devices.user("user", "p", "a")
        await eventually(
            lambda: any(r.method == "GET" and rule.name in r.path for r in proxy.requests)
        )
        proxy.resume_watches("rules")
        await eventually(partial(ns.events, pod))
    assert [message for *_, message in await ns.events(pod)] == ["Cancelling deletion"]
    assert not await evicted(ns)
