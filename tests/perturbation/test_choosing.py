import pytest

from pyinformer.api.core.v1 import ConfigMap
from pyinformer.testing.perturbation.planning import chosen, offered
from pyinformer.testing.perturbation.plans import Down, Kill, Refuse
from pyinformer.testing.perturbation.points import Point, Target, pattern_of
from pyinformer.testing.perturbation.restores import Restore, Rewind


def point(pattern):
    return Point(Target(ConfigMap.resource_type, pattern, ()), "create", "", 1)


PLANS = [
    *(Kill(0, point(pattern)) for pattern in ("*", "a", "b")),
    *(Refuse(0, point("a"), code) for code in (409, 500)),
    *(Down(step) for step in (0, 9)),
    Restore(0),
]


def ids(only=(), skip=(), budget=None, seed=0):
    return [plan.id for plan in chosen(PLANS, only, skip, budget, seed)]


def test_an_id_means_one_plan_and_a_kind_means_all_of_its_own():
    assert ids(["kill:1:create:configmaps/*"]) == ["kill:1:create:configmaps/*"]
    assert ids(["down:1"]) == ["down:1"]
    assert sorted(ids(["refuse", "restore"], skip=["refuse-409"])) == [
        "refuse-500:1:create:configmaps/a",
        "restore:1",
    ]
    with pytest.raises(ValueError, match=r"(?s)matches none.*down:10"):
        ids(["dwon"])


def test_a_budget_spreads_over_the_kinds_and_the_seed_decides():
    assert len({id.partition(":")[0] for id in ids(budget=5)}) == 5
    assert ids(budget=3, seed=1) == ids(budget=3, seed=1)
    assert len({tuple(ids(budget=3, seed=seed)) for seed in range(9)}) > 1


def test_an_optional_plan_must_be_named():
    assert offered([Rewind(0)], ["*"]) == []
    assert offered([Rewind(0)], ["rewind:1"]) == [Rewind(0)]


def test_names_that_differ_in_a_number_or_the_namespace_are_merged():
    assert pattern_of("web-0", "n-1") == pattern_of("web-12", "n-1") != pattern_of("web2", "n-1")
    assert pattern_of("web-5d564f79d5", "n-1") == pattern_of("web-cc99d58dc", "n-1") == "web-*"
    assert pattern_of("for-plan-a-1", "plan-a-1") == pattern_of("for-plan-b-2", "plan-b-2")
