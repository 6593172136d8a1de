from datetime import timedelta

import pytest

from autoscaling import autoscaler, running
from kcm_controllers.policy.horizontalpodautoscaling import AutoscalerSettings
from kcm_controllers.policy.horizontalpodautoscaling.behaviour import History, next_step
from kcm_controllers.policy.horizontalpodautoscaling.replicas import (
    MetricError,
    Sample,
    ScaleTarget,
    by_average,
    by_average_of_total,
    by_total,
    by_utilization,
)
from kcm_controllers.policy.horizontalpodautoscaling.selectors import SelectorRegistry
from policy_objects import NOW, ago, container
from pyinformer.api import Selector
from workloads import bare_pod

STATES = {
    "r": {},
    "p": {"status": {"phase": "Pending"}},
    "f": {"status": {"phase": "Failed"}},
    "t": {"metadata": {"deletionTimestamp": ago(0)}},
    "u": {"status": running(ready=False, now=NOW)},
}


def fleet(states, wanted=None, existing=None):
    """Pods named 0, 1, ... that request 100m: ready, pending, failed, terminating or unready."""
    pods = [
        bare_pod(str(index), container(cpu="100m"))
        .merge({"status": running(now=NOW)})
        .merge(STATES[s])
        for index, s in enumerate(states)
    ]
    wanted = len(pods) if wanted is None else wanted
    return ScaleTarget(
        wanted, wanted if existing is None else existing, pods, NOW, AutoscalerSettings()
    )


def samples(*values):
    return {str(i): Sample(value, NOW) for i, value in enumerate(values) if value is not None}


@pytest.mark.parametrize(
    ("states", "usages", "wanted", "target", "replicas"),
    [
        ("rr", [100, 100], 2, 50, 4),
        ("rr", [55, 55], 2, 50, 2),
        ("rr", [56, 56], 2, 50, 3),
        ("r" * 10, [45] * 10, 10, 50, 10),
        ("r" * 10, [44] * 10, 10, 50, 9),
        ("rr", [0, 0], 2, 50, 0),
        ("rrft", [100, 100, 900, 900], 2, 50, 4),
        ("rrpu", [200, 200, 900, 900], 4, 50, 8),
        ("rrpp", [60, 60, None, None], 4, 50, 4),
        ("rrpp", [20, 20, None, None], 4, 50, 1),
        ("rrrr", [200, 200, None, None], 4, 50, 8),
        ("rrrr", [5, 5, 5, None], 4, 50, 3),
        ("rrrr", [5, 5, 5, None], 4, 300, 2),
        ("rr", [40, None], 2, 50, 2),
        ("rrrr", [5, 5, 5, None], 2, 50, 2),
        ("rr", [150, None], 9, 50, 9),
        ("r", [100, 900], 1, 50, 2),
    ],
)
def test_utilization(states, usages, wanted, target, replicas):
    assert (
        by_utilization(fleet(states, wanted), samples(*usages), target, "cpu").replicas == replicas
    )


@pytest.mark.parametrize(
    ("started", "changed", "ready", "counts"),
    [
        (100, 31, True, True),
        (100, 29, True, False),
        (100, 50, False, False),
        (400, 1, True, True),
        (400, 380, False, False),
        (400, 360, False, True),
    ],
)
def test_when_a_new_pods_cpu_counts(started, changed, ready, counts):
    pods = [
        *fleet("r").pods,
        bare_pod("1").merge({"status": running(started, changed, ready, NOW)}),
    ]
    both = ScaleTarget(2, 2, pods, NOW + timedelta(seconds=5), AutoscalerSettings())
    taken = {"0": Sample(10, NOW, 30), "1": Sample(30, NOW, 30)}
    assert by_average(both, taken, 10, is_cpu=True).value == (20 if counts else 10)
    assert by_average(both, taken, 10).value == 20


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (lambda: by_total(fleet("rru"), 30, 10), (6, 30)),
        (lambda: by_total(fleet("", 3), 11, 10), (3, 11)),
        (lambda: by_total(fleet("", 0), 25, 10), (3, 25)),
        (lambda: by_total(fleet("r"), 2**62, 1), (2**31 - 1, 2**62)),
        (lambda: by_total(fleet("r"), -50, 1), (0, -50)),
        (lambda: by_average_of_total(fleet("", 5, 3), 32, 10), (3, 11)),
        (lambda: by_average_of_total(fleet("", 5, 3), 41, 10), (5, 14)),
        (lambda: by_average_of_total(fleet("", 1, 0), 41, 10), (5, 41)),
        (lambda: by_average(fleet("rrrr"), samples(1, 1, 1), 10), (2, 1)),
    ],
)
def test_values_and_averages(estimate, expected):
    assert estimate()[:2] == expected


@pytest.mark.parametrize(
    ("states", "arguments", "message"),
    [
        ("", ["cpu"], "no pods returned"),
        ("p", ["cpu"], "pods might be unready"),
        ("r", ["memory"], "missing request for memory in container app of Pod 0"),
        ("r", ["cpu", "absent"], "matched known pods"),
    ],
)
def test_no_estimate(states, arguments, message):
    with pytest.raises(MetricError, match=message):
        by_utilization(fleet(states), samples(1), 50, *arguments)


def behavior(up=(("Pods", 99),), down=(("Pods", 99),), select="Max", up_window=0):
    def rules(policies, **rest):
        listed = [{"type": type, "value": value, "periodSeconds": 60} for type, value in policies]
        return {"policies": listed, "selectPolicy": select, **rest}

    return {"scaleUp": rules(up, stabilizationWindowSeconds=up_window), "scaleDown": rules(down)}


READY, WITHIN = "ReadyForNewScale", "DesiredWithinRange"
BOTH = [("Pods", 1), ("Percent", 25)]


@pytest.mark.parametrize(
    ("rules", "current", "recommended", "earlier", "changes", "step"),
    [
        (None, 1, 9, [], [], (4, READY, "ScaleUpLimit")),
        (None, 10, 99, [], [], (20, READY, "TooManyReplicas")),
        (None, 5, 0, [], [], (1, READY, "TooFewReplicas")),
        (None, 5, 2, [(-299, 4)], [], (4, "ScaleDownStabilized", WITHIN)),
        (None, 5, 2, [(-301, 4)], [], (2, READY, WITHIN)),
        (behavior(), 5, 2, [(-299, 9)], [], (5, "ScaleDownStabilized", WITHIN)),
        (behavior(up_window=60), 5, 9, [(-61, 5), (-9, 7)], [], (7, "ScaleUpStabilized", WITHIN)),
        (behavior(up_window=60), 5, 9, [(-9, 1)], [], (5, "ScaleUpStabilized", WITHIN)),
        (behavior(up=BOTH), 10, 20, [], [], (13, READY, "ScaleUpLimit")),
        (behavior(up=BOTH, select="Min"), 10, 20, [], [], (11, READY, "ScaleUpLimit")),
        (behavior(select="Disabled"), 10, 20, [], [], (10, READY, "ScaleUpLimit")),
        (behavior(up=BOTH), 13, 20, [], [(-59, 3)], (13, READY, "ScaleUpLimit")),
        (behavior(up=BOTH), 13, 20, [], [(-61, 3)], (17, READY, "ScaleUpLimit")),
        (behavior(up=BOTH), 6, 20, [], [(-9, -4)], (13, READY, "ScaleUpLimit")),
        (behavior(down=BOTH), 10, 1, [], [], (7, READY, "ScaleDownLimit")),
        (behavior(down=BOTH, select="Min"), 10, 1, [], [], (9, READY, "ScaleDownLimit")),
        (behavior(down=BOTH), 4, 1, [], [(-9, -6)], (4, READY, "ScaleDownLimit")),
        (behavior(), 4, 0, [], [], (1, READY, "TooFewReplicas")),
    ],
)
def test_the_next_step(rules, current, recommended, earlier, changes, step):
    spec = autoscaler("a", behavior=rules).spec
    assert next_step(spec, current, recommended, History(earlier, changes), 300, 0) == step


def test_history_does_not_grow():
    history = History([])
    for now in range(0, 10_000, 100):
        history.recommend(1, now, keep=300)
        history.change(1, now)
    assert (len(history.recommendations), len(history.changes)) == (3, 18)


async def test_autoscalers_that_share_a_pod():
    claims = SelectorRegistry()
    selectors = {"a": "app=web", "b": "app in (db,web)", "c": "app!=web", "d": "app=web,tier=x"}
    for key, selector in selectors.items():
        claims.put(key, "here", Selector(selector))
    claims.put("e", "there", Selector("app=web"))
    assert await claims.on("here", [bare_pod("p")]) == {"a", "b"}
    claims.put("a", "here", Selector("app=db"))
    claims.forget("b")
    assert await claims.on("here", [bare_pod("p")]) == set()
