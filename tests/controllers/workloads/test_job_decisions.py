"""What a Job does next, given its pods."""

from datetime import UTC, datetime, timedelta
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_objects import (
    FAILURES,
    IGNORED,
    INDEX,
    TRACKING,
    exited,
    indexed,
    job,
    on_condition,
    on_exit,
)
from kcm_controllers.workloads.job.conditions import UnstoredStatus
from kcm_controllers.workloads.job.failures import BackoffRecord, finish_time, match_failure_policy
from kcm_controllers.workloads.job.indexes import Indexes
from kcm_controllers.workloads.job.plan import plan
from pyinformer.api import equivalent
from pyinformer.api.core.v1 import Pod

NOW = datetime(2030, 1, 1, tzinfo=UTC)
_NAMES = (f"p{number}" for number in count())


def before(seconds):
    return NOW - timedelta(seconds=seconds)


def pod(
    name=None, *, code=None, age=3600, index=None, tracked=True, deleted=False, notes=(), **status
):
    """Running, unless it exited with `code`, `age` seconds ago."""
    name = name or next(_NAMES)
    metadata = {
        "name": name,
        "namespace": "ns",
        "uid": name,
        "finalizers": [TRACKING] if tracked else [],
        "annotations": {**dict(notes), **({} if index is None else {INDEX: str(index)})},
        "deletionTimestamp": before(age) if deleted else None,
    }
    state = {"phase": "Running"} if code is None else exited(code, before(age))
    return Pod.from_dict({"metadata": metadata, "status": {**state, **status}})


def step(manifest, pods=(), unstored=None, **status):
    defaults = {"backoffLimit": 6, "parallelism": 1, **manifest.spec.to_dict()}
    metadata = {"namespace": "ns", "uid": "job"}
    stored = manifest.merge({"metadata": metadata, "spec": defaults, "status": status})
    return plan(stored, pods, BackoffRecord(), NOW, unstored or UnstoredStatus())


def names(pods):
    return sorted(each.name for each in pods)


def conditions(result):
    return [(c.type, c.reason) for c in result.status.conditions if c.status == "True"]


def holding(type, reason="Earlier"):
    return [{"type": type, "status": "True", "reason": reason}]


def restarted(times):
    return pod(containerStatuses=[{"name": "app", "restartCount": times}])


def policy(*rules):
    return {"rules": rules}


@pytest.mark.parametrize(
    ("text", "completions", "expected"),
    [
        ("", 5, ""),
        ("0,1", 5, "0,1"),
        ("0,1,2,4", 5, "0-2,4"),
        ("3-4,0-3", 9, "0-4"),
        ("0,2-8,10", 4, "0,2,3"),
        ("x,1,-2,4-3,5-,٣," + "9" * 5000, 9, "1"),
        ("0-2147483646", 2**31 - 1, "0-2147483646"),
    ],
    ids=range(7),
)
def test_index_text(text, completions, expected):
    assert str(Indexes.parse(text, completions)) == expected
    known = [Indexes.parse(text, 2**31), Indexes.parse("7", 8)]
    assert str(Indexes.parse(text, completions, known)) == expected


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(0, 30)), st.lists(st.integers(0, 30)))
def test_indexes_behave_as_a_set(some, more):
    indexes, model = Indexes.parse(str(Indexes().plus(some)), 31).plus(more), {*some, *more}
    assert len(indexes) == len(model)
    assert {index for index in range(-1, 33) if index in indexes} == model
    assert list(indexes.missing(20)) == sorted(set(range(20)) - model)


def test_a_huge_job_is_not_enumerated():
    assert list(islice(Indexes.parse("0-1999999999", 2**31).missing(2**31), 1)) == [2 * 10**9]


@pytest.mark.parametrize(
    ("manifest", "pods", "status", "created", "deleted"),
    [
        (job(completions=5, parallelism=3), [pod()], {}, 2, 0),
        (job(completions=5, parallelism=3), [pod(code=0)], {"succeeded": 3}, 1, 0),
        (job(completions=2), [], {"uncountedTerminatedPods": {"succeeded": ["a", "b"]}}, 0, 0),
        (job(completions=2, parallelism=2), [pod(), pod()], {"succeeded": 1}, 0, 1),
        (job(parallelism=3), [pod()], {}, 2, 0),
        (job(parallelism=3), [pod()], {"succeeded": 1}, 0, 0),
        (job(parallelism=1), [pod(), pod()], {"succeeded": 1}, 0, 0),
        (job(parallelism=2, suspend=True), [pod()], {}, 0, 1),
        (job(parallelism=900), [], {}, 500, 0),
        (job(parallelism=0), [pod() for _ in range(501)], {}, 0, 500),
        (job(), [pod(deleted=True)], {}, 1, 0),
        (job(podReplacementPolicy="Failed"), [pod(deleted=True)], {}, 0, 0),
        (job(podFailurePolicy=policy()), [pod(deleted=True)], {}, 0, 0),
        (job(), [pod(code=1, age=9)], {}, 0, 0),
        (job(), [pod(code=1, age=10)], {}, 1, 0),
        (job().merge({"metadata": {"deletionTimestamp": NOW}}), [], {}, 0, 0),
        (indexed(3), [pod(index=0), pod(index=0)], {}, 0, 1),
        (indexed(3), [pod(index=3), pod(index="x"), pod()], {}, 0, 3),
    ],
)
def test_how_many(manifest, pods, status, created, deleted):
    result = step(manifest, pods, **status)
    assert (len(result.create), len(result.delete)) == (created, deleted)


def test_the_order_of_deletion():
    def ready(name, seconds, **more):
        state = [{"type": "Ready", "status": "True", "lastTransitionTime": before(seconds)}]
        return pod(name, conditions=state, **more)

    bound = [pod("c", phase="Pending"), pod("d"), ready("e", 1), ready("f", 9)]
    pods = [p.merge({"spec": {"nodeName": "n"}}) for p in [ready("a", 99, tracked=False), *bound]]
    deleting = step(job(parallelism=0), [*reversed(pods), pod("b")]).delete
    assert [each.name for each in deleting] == list("abcdef")


def test_the_lowest_free_indexes_start():
    manifest = indexed(
        9, parallelism=5, backoffLimitPerIndex=3, podFailurePolicy=policy(on_exit("Ignore", 3))
    )
    pods = [
        pod(index=1),
        pod(index=3, deleted=True),
        pod("older", index=4, code=1),
        pod(index=4, code=3, notes={FAILURES: "1"}),
        pod(index=5, code=1, age=15, notes={IGNORED: "1"}),
    ]
    result = step(manifest, pods, completedIndexes="0", failedIndexes="2")
    assert [each.metadata.annotations for each in result.create] == [
        {INDEX: "4", FAILURES: "1", IGNORED: "1"},
        {INDEX: "6", FAILURES: "0"},
    ]
    assert (result.wait, names(result.release)) == (5, ["older"])


def test_unknown_fields_reach_the_pod_and_stay_in_the_status():
    spec = {"novel": 1, "containers": [{"name": "app", "novel": 2}]}
    result = step(indexed(1, template={"spec": spec}), novel=3)
    made = next(iter(result.create)).spec.to_dict()
    assert (made["novel"], made["containers"][0]["novel"], result.status.to_dict()["novel"]) == (
        1,
        2,
        3,
    )


ON_FAILURE = {"spec": {"restartPolicy": "OnFailure"}}
FATAL = policy(on_exit("FailJob", 1))
LONG_AGO = {"startTime": before(60)}


@pytest.mark.parametrize(
    ("manifest", "pods", "status", "reason"),
    [
        (job(backoffLimit=1), [pod(code=1)], {}, None),
        (job(backoffLimit=1), [pod(code=1)], {"failed": 1}, "BackoffLimitExceeded"),
        (job(backoffLimit=1), [pod(code=1, tracked=False)], {"failed": 1}, None),
        (job(backoffLimit=0), [pod(deleted=True)], {}, "BackoffLimitExceeded"),
        (job(backoffLimit=0), [restarted(1)], {}, None),
        (job(backoffLimit=0, template=ON_FAILURE), [restarted(0)], {}, None),
        (
            job(backoffLimit=3, template=ON_FAILURE),
            [restarted(1), restarted(2)],
            {},
            "BackoffLimitExceeded",
        ),
        (job(backoffLimit=0, podFailurePolicy=FATAL), [pod(code=1)], {}, "PodFailurePolicy"),
        (job(podFailurePolicy=FATAL), [pod(code=1, tracked=False, deleted=True)], {}, None),
        (job(activeDeadlineSeconds=61), [], LONG_AGO, None),
        (job(activeDeadlineSeconds=2**63 - 1), [], LONG_AGO, None),
        (job(activeDeadlineSeconds=60), [pod(code=0)], LONG_AGO, "DeadlineExceeded"),
        (
            job(activeDeadlineSeconds=1, backoffLimit=0),
            [pod(code=1)],
            LONG_AGO,
            "BackoffLimitExceeded",
        ),
        (job(activeDeadlineSeconds=1, suspend=True), [], LONG_AGO, "JobSuspended"),
        (job(activeDeadlineSeconds=1), [], {**LONG_AGO, "conditions": holding("Suspended")}, None),
        (
            job(backoffLimit=0),
            [pod(code=1)],
            {"conditions": holding("SuccessCriteriaMet")},
            "Earlier",
        ),
        (job(), [pod(code=0)], {"conditions": holding("FailureTarget")}, "Earlier"),
        (job(), [pod(code=0), pod()], {}, None),
        (job(), [pod(code=0)], {}, "CompletionsReached"),
        (indexed(2), [pod(index=0, code=0), pod(index=0, code=0)], {}, None),
        (indexed(2, backoffLimitPerIndex=0), [pod(index=0, code=1)], {}, None),
        (
            indexed(2, backoffLimitPerIndex=0),
            [pod(index=0, code=1)],
            {"completedIndexes": "1"},
            "FailedIndexes",
        ),
        (
            indexed(1, backoffLimitPerIndex=0),
            [pod(index=0, code=1), pod(index=0, code=0)],
            {},
            "CompletionsReached",
        ),
        (
            indexed(2, backoffLimitPerIndex=0, maxFailedIndexes=0),
            [pod(index=0, code=1)],
            {},
            "MaxFailedIndexesExceeded",
        ),
    ],
)
def test_verdicts(manifest, pods, status, reason):
    assert [why for _, why in conditions(step(manifest, pods, **status))] == (
        [reason] if reason else []
    )


@pytest.mark.parametrize(
    ("rule", "done", "met"),
    [
        ({"succeededCount": 2}, "4", False),
        ({"succeededCount": 2}, "0,4", True),
        ({"succeededIndexes": "1-3"}, "0-2,4", False),
        ({"succeededIndexes": "1-3"}, "0-3", True),
        ({"succeededIndexes": "1-3", "succeededCount": 2}, "0,1,4", False),
        ({"succeededIndexes": "1-3", "succeededCount": 2}, "1,3", True),
        ({"succeededIndexes": "7"}, "0", False),
    ],
)
def test_success_policy(rule, done, met):
    result = step(indexed(6, successPolicy=policy(rule)), [pod(index=5)], completedIndexes=done)
    assert conditions(result) == [("SuccessCriteriaMet", "SuccessPolicy")] * met
    assert (len(result.delete), result.status.uncounted_terminated_pods.failed) == (met, ())


@pytest.mark.parametrize(
    ("pods", "ends"),
    [
        ([], True),
        ([pod(code=1)], False),
        ([pod(tracked=False)], False),
        ([pod(tracked=False, deleted=True)], False),
    ],
)
def test_the_end_waits_for_every_pod(pods, ends):
    result = step(job(), pods, conditions=holding("FailureTarget"))
    assert (("Failed", "Earlier") in conditions(result), len(result.notices)) == (ends, ends)


def test_too_many_successes_are_reported():
    notices = step(job(completions=1), succeeded=2).notices
    assert [each.reason for each in notices] == ["TooManySucceededPods", "Completed"]


def test_the_deadline_sets_a_timer():
    assert step(job(activeDeadlineSeconds=100), [pod()], **LONG_AGO).wait == 40


def test_a_second_step_changes_nothing():
    manifest, pods = indexed(2, backoffLimitPerIndex=1), [pod(index=0), pod(index=1, code=1, age=0)]
    first = step(manifest, pods).status
    second = step(manifest, pods, **first.to_dict())
    assert equivalent(second.status, first)
    assert [*second.release, *second.delete, *second.create, *second.notices] == []


@pytest.mark.parametrize(("listed", "code"), [("succeeded", 1), ("failed", 0)])
def test_a_listed_pod_keeps_its_first_outcome(listed, code):
    result = step(
        job(completions=9), [pod("a", code=code)], uncountedTerminatedPods={listed: ["a"]}
    )
    assert result.status.uncounted_terminated_pods.to_dict() == {listed: ["a"]}
    assert names(result.release) == ["a"]


@pytest.mark.parametrize(
    ("manifest", "index"), [(job(completions=700), None), (indexed(700), True)]
)
def test_a_flood_is_counted_in_portions(manifest, index):
    manifest, status = manifest.merge({"spec": {"backoffLimit": 999}}), {}
    pods = [pod(code=code, index=index and i) for i in range(600) for code in (0, 1)]
    for _ in range(4):
        result = step(manifest, pods, **status)
        status, released = result.status.to_dict(), set(names(result.release))
        assert sum(map(len, status["uncountedTerminatedPods"].values())) <= 500
        assert len(released) <= 500
        pods = [each for each in pods if each.name not in released]
    assert (status["succeeded"], status["failed"], pods) == (600, 600, [])


def test_a_failing_job_stops_no_pod_that_it_has_not_listed():
    result = step(job(), [pod() for _ in range(600)], conditions=holding("FailureTarget"))
    assert names(result.delete) == sorted(result.status.uncounted_terminated_pods.failed)
    assert len(result.delete) == 500


@pytest.mark.parametrize(
    ("rules", "failed", "action"),
    [
        ([on_exit("Ignore", 1), on_exit("FailJob", 1)], pod(code=1), "Ignore"),
        ([on_exit("Novel", 1), on_exit("FailJob", 1)], pod(code=1), "FailJob"),
        ([on_exit("FailJob", 2)], pod(code=1), "Count"),
        ([on_exit("FailJob", 1, operator="NotIn")], pod(code=0), "Count"),
        ([on_exit("FailJob", 1, operator="Novel")], pod(code=2), "Count"),
        ([on_exit("FailJob", 1, containerName="other")], pod(code=1), "Count"),
        (
            [on_exit("FailJob", 1)],
            pod(initContainerStatuses=exited(1, NOW)["containerStatuses"]),
            "FailJob",
        ),
        (
            [on_condition("Ignore", "X")],
            pod(conditions=[{"type": "X", "status": "False"}]),
            "Count",
        ),
        ([on_condition("Ignore", "X")], pod(conditions=holding("X")), "Ignore"),
    ],
)
def test_failure_policy(rules, failed, action):
    assert match_failure_policy(failed, job(podFailurePolicy=policy(*rules))).action == action


@pytest.mark.parametrize(
    ("failures", "wait"), [(0, 0), (1, 10), (2, 20), (6, 320), (7, 600), (10**9, 600)]
)
def test_the_wait_doubles(failures, wait):
    assert BackoffRecord(failures, NOW).seconds_to_wait(NOW) == wait


def test_a_streak_counts_a_pod_once_and_ends_with_a_success():
    first = pod(code=1, age=30)
    backoff = (
        BackoffRecord().after([], [first]).after([], [first, pod(code=1, age=20)]).after([], [])
    )
    assert backoff[:2] == (2, before(20))
    backoff = backoff.after([pod(code=0, age=5)], [pod(code=1, age=6), pod(code=1, age=4)])
    assert backoff[:2] == (1, before(4))


@pytest.mark.parametrize(
    ("ended", "age"),
    [
        (pod(code=1, age=5), 5),
        (
            pod(conditions=[{"type": "Ready", "status": "False", "lastTransitionTime": before(7)}]),
            7,
        ),
        (pod(deleted=True, age=-20).merge({"metadata": {"deletionGracePeriodSeconds": 30}}), 10),
        (pod().merge({"metadata": {"creationTimestamp": before(9)}}), 9),
        (
            pod(deleted=True).merge(
                {"metadata": {"deletionGracePeriodSeconds": 10**11, "creationTimestamp": before(9)}}
            ),
            9,
        ),
        (
            pod(
                code=1, age=5, initContainerStatuses=exited(1, before(2))["containerStatuses"]
            ).merge({"spec": {"initContainers": [{"name": "app", "restartPolicy": "Always"}]}}),
            2,
        ),
    ],
)
def test_when_a_pod_ended(ended, age):
    assert finish_time(ended) == before(age)


def test_a_start_that_was_not_stored_still_sets_the_deadline():
    manifest, pods = job(activeDeadlineSeconds=60), [pod()]
    assert step(manifest, pods).if_refused == UnstoredStatus(NOW)
    for status in {}, {"startTime": before(9000), "conditions": holding("Suspended")}:
        assert step(manifest, pods, UnstoredStatus(before(59)), **status).wait == 1
        assert step(manifest, pods, UnstoredStatus(before(60)), **status).delete == pods


def test_a_failure_that_was_not_stored_stops_more_pods_than_a_status_can_list():
    manifest = job(activeDeadlineSeconds=1, parallelism=501)
    pods = [pod(deleted=True) for _ in range(500)] + [pod()]
    failed = step(manifest, [pod()], startTime=before(5)).if_refused
    result = step(manifest, pods, failed, startTime=before(5))
    assert (result.delete, result.keeps_finalizers) == (pods[500:], True)
    assert result.release == pods[:500]
    assert conditions(result) == [("FailureTarget", "DeadlineExceeded")]
