import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcm_controllers.workloads.deployment import scaling
from pyinformer.api.core.v1 import Pod
from rollouts import deployment, replica_set, rollout


@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable", "max_surge", "min_available"),
    [
        (10, "25%", "25%", 3, 8),
        (1, "25%", "25%", 1, 1),
        (3, 0, "10%", 0, 2),
        (2, 0, 5, 0, 0),
        (0, "25%", "25%", 0, 0),
    ],
)
def test_limits(replicas, surge, unavailable, max_surge, min_available):
    state = rollout(deployment(replicas, surge, unavailable), None)
    assert (state.max_surge, state.min_available) == (max_surge, min_available)


@pytest.mark.parametrize(
    ("limits", "new", "old", "expected"),
    [
        pytest.param((2, 0), (0,), [(10,)], {"new": 2}, id="surges first"),
        pytest.param((2, 0), (2, 0), [(10,)], {}, id="waits for the new pods"),
        pytest.param((2, 0), (2, 1), [(10,)], {"old0": 9}, id="one for one"),
        pytest.param((0, 3), (0,), [(10,)], {"old0": 7}, id="uses the unavailability"),
        pytest.param((5, 0), (8,), [], {"new": 10}, id="grows no further than asked"),
        pytest.param((1, 0), (12,), [], {"new": 10}, id="shrinks an oversized new set"),
        pytest.param((2, 2), (2,), [(3,), (7,)], {"old0": 0, "old1": 6}, id="oldest first"),
        pytest.param((0, 2), (0,), [(8,), (2, 0)], {"old1": 0}, id="unhealthy first"),
        pytest.param((2, 0), (2, 0), [(10, 0)], {}, id="keeps unhealthy ones without a budget"),
        pytest.param((2, 0), (4,), [(8, 10)], {"old0": 6}, id="distrusts a lagging status"),
    ],
)
def test_rolling_step(limits, new, old, expected):
    olds = [replica_set(f"old{n}", *each) for n, each in enumerate(old)]
    state = rollout(deployment(10, *limits), replica_set("new", *new), *olds)
    assert scaling.rolling_step(state) == expected


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 12), st.integers(0, 4), st.integers(0, 4), st.randoms(use_true_random=False))
def test_a_rollout_ends_and_keeps_its_limits(replicas, surge, unavailable, rng):
    sets = {"new": [0, 0], "old": [replicas, replicas]}
    for _ in range(100):
        made = [replica_set(name, *counts) for name, counts in sets.items()]
        state = rollout(deployment(replicas, surge, unavailable), *made)
        step = scaling.rolling_step(state)
        for name, size in step.items():
            sets[name] = [size, min(size, sets[name][1])]
        assert sum(size for size, _ in sets.values()) <= replicas + surge
        assert sum(available for _, available in sets.values()) >= state.min_available
        if not step or rng.random() < 0.5:
            sets["new"][1] = min(sets["new"][0], sets["new"][1] + 1)
    assert sets == {"new": [replicas, replicas], "old": [0, 0]}


@pytest.mark.parametrize(
    ("change", "phases", "gone"),
    [
        ({}, [], True),
        ({}, ["Failed", "Succeeded"], True),
        ({}, ["Running"], False),
        ({}, ["Unknown"], False),
        ({"spec": {"replicas": 1}}, [], False),
        ({"status": {"replicas": 1}}, [], False),
        ({"metadata": {"generation": 2}}, [], False),
    ],
)
def test_recreate_waits_for_every_old_pod(change, phases, gone):
    state = rollout(deployment(recreate=True), None, replica_set("old").merge(change))
    pods = [Pod(status={"phase": phase}) for phase in phases]
    assert scaling.old_pods_are_gone(state, pods) is gone


def test_recreate_step():
    state = rollout(deployment(recreate=True), replica_set("new"), replica_set("old", 10))
    assert scaling.recreate_step(state, old_pods_gone=False) == {"old": 0}
    assert scaling.recreate_step(state, old_pods_gone=True) == {"new": 10}


@pytest.mark.parametrize(
    ("replicas", "surge", "new", "old", "expected"),
    [
        pytest.param(15, 3, 5, 8, {"old": 11, "new": 7}, id="up in proportion"),
        pytest.param(5, 3, 5, 8, {"old": 5, "new": 3}, id="down in proportion"),
        pytest.param(11, 0, 5, 5, {"new": 6, "old": 5}, id="the newer gains a tie"),
        pytest.param(9, 0, 5, 5, {"old": 4, "new": 5}, id="the older loses a tie"),
        pytest.param(0, 3, 5, 8, {"old": 0, "new": 0}, id="to zero, with no surge"),
        pytest.param(4, 3, 0, 10, {"old": 4}, id="the only active one"),
        pytest.param(4, 3, 0, 0, {"new": 4}, id="the current one from zero"),
    ],
)
def test_rescale(replicas, surge, new, old, expected):
    notes = {"desired_replicas": 10, "max_replicas": 10 + surge}
    sets = replica_set("new", new, 0, **notes), replica_set("old", old, age=60, **notes)
    state = rollout(deployment(replicas, surge, 1), *sets)
    assert scaling.rescale(state) == expected
    assert scaling.was_rescaled(state) is bool(new or old)


def test_rescale_without_a_current_set_takes_the_newest():
    assert scaling.rescale(rollout(deployment(3), None, replica_set("a"), replica_set("b"))) == {
        "b": 3
    }
    assert scaling.rescale(rollout(deployment(3), None)) == {}


def test_a_saturated_current_set_ends_the_old_ones():
    state = rollout(
        deployment(3, 1), replica_set("new", 3, desired_replicas=3), replica_set("old", 1)
    )
    assert scaling.rescale(state) == {"old": 0}
