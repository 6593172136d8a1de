"""Jobs. The cases of each group run at once, in one namespace."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from admission import refusing
from batch_objects import (
    FAILURES,
    IGNORED,
    INDEX,
    TRACKING,
    ago,
    indexed,
    job,
    on_condition,
    on_exit,
)
from job_driver import BACKOFF_LIMIT, JobRun
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import ServiceAccount
from releases import is_before
from sandbox import becomes, stays
from side_by_side import Cases
from waiting import eventually
from workloads import HOLD, controlled_by

CONTROLLERS = ["serviceaccount", "job"]

success, failure, indexes, edits = Cases(), Cases(), Cases(), Cases()


@pytest.mark.cases(success)
async def test_success(ns, cases):
    await cases.run(ns)


@pytest.mark.cases(failure)
async def test_failure(ns, cases):
    await cases.run(ns)


@pytest.mark.cases(indexes)
async def test_indexes(ns, cases):
    await cases.run(ns)


@pytest.mark.cases(edits)
async def test_edits(ns, cases):
    await cases.run(ns)


async def test_pods_are_made_and_the_deadline_holds_while_the_status_is_refused(ns):
    run = await JobRun.of(ns, job(completions=5, parallelism=1))
    await run.reports(active=1, ready=1)

    def probe():
        options = {"namespace": ns.name, "subresource": "status", "dry_run": True}
        return ns.client.patch(Job, run.obj.name, {"status": {"ready": 0}}, **options)

    async with refusing(ns, "UPDATE", Job, probe, "status"):
        await run.edit(parallelism=2)
        await run.running(2)
        await run.edit(activeDeadlineSeconds=1)
        await run.running(0)
        assert await run.counts() == {"active": 1, "ready": 1}
    await run.edit(parallelism=1)  # A change cuts the wait for the next retry short.
    await run.fails(("DeadlineExceeded", "Job was active longer than specified deadline"), failed=2)


async def test_a_settled_job_is_left_alone(ns, manager):
    run = await JobRun.of(ns, job())
    (pod,) = await run.running(1)
    await run.reports(active=1, ready=1)
    await run.has_event("Normal", "SuccessfulCreate", f"Created pod: {pod.name}")

    async def writes():
        return manager.writes(ns.name)

    await asyncio.sleep(1.5)  # The Go binary gathers events for a second.
    before = await writes()
    await ns.patch(run.obj, metadata={"annotations": {"touched": "yes"}})
    await stays(writes, before, 1.5)
    assert await ns.field_managers(run.obj) == {("kube-controller-manager", "Update", "status")}


@success.add
async def one_pod(ns):
    run = await JobRun.of(ns, job("one", template={"metadata": {"finalizers": [HOLD]}}))
    (pod,) = await run.running(1)
    assert (pod.metadata.generate_name, pod.metadata.finalizers) == ("one-", (HOLD, TRACKING))
    assert pod.metadata.labels == run.obj.spec.template.metadata.labels
    assert await ns.owners(pod) == controlled_by(run.obj)
    await run.reports(active=1, ready=1)
    status = (await run.status()).to_dict()
    assert status.pop("startTime")
    assert status == {"active": 1, "ready": 1, "terminating": 0, "uncountedTerminatedPods": {}}

    await run.end(pod)
    await run.completes(succeeded=1)
    assert all(
        c.last_probe_time and c.last_transition_time for c in (await run.status()).conditions
    )
    assert (await ns.get(pod)).metadata.finalizers == (HOLD,)


@success.add
async def more_completions_than_parallelism(ns):
    ns.behave(image="quick", exit_after=0)
    run = await JobRun.of(ns, job("many", "quick", completions=7, parallelism=3))
    await run.completes(succeeded=7)
    assert len(await run.pods()) == 7


@success.add
async def a_work_queue_waits_for_its_last_pod(ns):
    run = await JobRun.of(ns, job("queue", parallelism=3))
    first, second, third = await run.running(3)
    await run.end(first)
    await run.end(second, 1)
    await run.reports(active=1, ready=1, succeeded=1, failed=1)
    assert await run.conditions() == {}
    await run.end(third)
    await run.completes(succeeded=2, failed=1)


@success.add
async def nothing_to_do(ns):
    await (await JobRun.of(ns, job("nothing", completions=0))).completes()
    await (await JobRun.of(ns, job("not-now", completions=0, suspend=True))).completes()


@success.add
async def listed_pods_that_are_gone_are_counted(ns):
    run = await JobRun.of(ns, job("listed", completions=2, parallelism=0))
    listed = {"succeeded": ["a", "b"], "failed": ["c"]}
    await ns.patch(run.obj, status={"uncountedTerminatedPods": listed})
    await run.completes(succeeded=2, failed=1)


@success.add
async def a_counted_pod_may_change_or_vanish(ns):
    run = await JobRun.of(ns, job("once", completions=3, parallelism=3))
    changing, vanishing, last = await run.running(3)
    await run.end(changing)
    await run.end(vanishing)
    await ns.delete(vanishing)
    await run.reports(active=1, ready=1, succeeded=2)
    await run.end(changing, 1)
    await run.end(last)
    await run.completes(succeeded=3)


@success.add
async def a_refused_pod_is_tried_again(ns):
    run = await JobRun.of(ns, job("refused", template={"spec": {"serviceAccountName": "late"}}))
    refusal = (
        'Error creating: pods "refused-" is forbidden: error looking up service account '
        f'{ns.name}/late: serviceaccount "late" not found'
    )
    await run.has_event("Warning", "FailedCreate", refusal)
    await ns.create(ServiceAccount.from_dict({"metadata": {"name": "late"}}))
    await run.reports(active=1, ready=1)


@failure.add
async def the_limit_must_be_exceeded(ns):
    run = await JobRun.of(ns, job("limit", backoffLimit=1))
    await run.end(*await run.running(1), 1)
    await run.reports(active=1, ready=1, failed=1)
    await run.end(*await run.running(1), 1)
    await run.fails(failed=2)


@failure.add
async def the_wait_doubles(ns):
    run = await JobRun.of(ns, job("waits"))
    for wait in 10, 20:
        (pod,) = await run.running(1)
        earliest = ago(wait - 3) + timedelta(seconds=wait)
        await run.end(pod, 1, seconds_ago=wait - 3)
        (replacement,) = await run.running(1)
        assert replacement.metadata.creation_timestamp >= earliest


@failure.add
async def failed_waits_for_pods_to_stop(ns):
    ns.behave(image="slow", stop_after=None)
    run = await JobRun.of(ns, job("stops", "slow", backoffLimit=0, completions=2, parallelism=2))
    broken, other = await run.running(2)
    await run.end(broken, 1)
    await run.reports(failed=2, terminating=1)
    assert await run.conditions() == {"FailureTarget": ("True", *BACKOFF_LIMIT)}
    await run.has_event("Normal", "SuccessfulDelete", f"Deleted pod: {other.name}")
    ns.behave(image="slow")
    await run.fails(failed=2)


@failure.add
async def restarts_count_with_on_failure(ns):
    ns.behave(image="crashes", exit_after=0, exit_code=1)
    restarting = {"template": {"spec": {"restartPolicy": "OnFailure"}}}
    below = await JobRun.of(ns, job("below", "crashes", backoffLimit=2, **restarting))
    at = await JobRun.of(ns, job("at", "crashes", backoffLimit=1, **restarting))
    await at.fails(failed=1)
    await below.reports(active=1)


@failure.add
async def the_deadline(ns):
    run = await JobRun.of(ns, job("late", activeDeadlineSeconds=4))
    await run.fails(("DeadlineExceeded", "Job was active longer than specified deadline"), failed=1)
    assert await run.pods() == []


@failure.add
async def a_deleted_pod_fails_at_once(ns):
    ns.behave(image="lingers", stop_after=None)
    run = await JobRun.of(ns, job("deleted", "lingers"))
    await ns.delete(*await run.running(1))
    await run.reports(failed=1, terminating=1)
    assert await run.tracked() == set()


@failure.add
async def replacement_may_wait_for_the_pod_to_stop(ns):
    ns.behave(image="lingers", stop_after=None)
    run = await JobRun.of(ns, job("patient", "lingers", podReplacementPolicy="Failed"))
    (pod,) = await run.running(1)
    await ns.delete(pod)
    await run.reports(terminating=1)
    assert await run.tracked() == {pod.name}
    await run.end(pod, 143)
    await run.reports(failed=1, active=1, ready=1)


@failure.add
async def a_policy_on_exit_codes(ns):
    rules = [on_exit("Ignore", 3), on_exit("Count", 4), on_exit("FailJob", 1, operator="NotIn")]
    run = await JobRun.of(ns, job("codes", podFailurePolicy={"rules": rules}))
    for code in 3, 4, 42:
        (pod,) = await run.running(1)
        await run.end(pod, code)
    message = (
        f"Container app for pod {pod.key} failed with exit code 42 matching FailJob rule at index 2"
    )
    await run.fails(("PodFailurePolicy", message), failed=2)


@failure.add
async def a_policy_on_conditions(ns):
    rules = [on_condition("Ignore", "DisruptionTarget"), on_condition("FailJob", "Broken")]
    run = await JobRun.of(ns, job("signs", backoffLimit=0, podFailurePolicy={"rules": rules}))
    for type in "DisruptionTarget", "Broken":
        (pod,) = await run.running(1)
        await run.end(pod, 1, conditions=[{"type": type, "status": "True"}])
    message = f"Pod {pod.key} has condition Broken matching FailJob rule at index 1"
    await run.fails(("PodFailurePolicy", message), failed=1)


@indexes.add
async def pods_know_their_index(ns):
    own = {"name": "own", "image": "i", "env": [{"name": "JOB_COMPLETION_INDEX", "value": "x"}]}
    name, spec = "n" * 60, {"initContainers": [own, {"name": "init", "image": "i"}]}
    run = await JobRun.of(ns, indexed(2, name, template={"spec": spec}))
    _, pod = await run.running(2)
    assert (pod.metadata.generate_name, pod.spec.hostname) == ("n" * 55 + "-1-", f"{name}-1")
    assert (pod.metadata.labels[INDEX], pod.metadata.annotations) == ("1", {INDEX: "1"})
    source = {"fieldRef": {"apiVersion": "v1", "fieldPath": f"metadata.labels['{INDEX}']"}}
    given = [{"name": "JOB_COMPLETION_INDEX", "valueFrom": source}]
    containers = *pod.spec.init_containers, *pod.spec.containers
    assert [each.to_dict()["env"] for each in containers] == [own["env"], given, given]


@indexes.add
async def each_index_succeeds_once(ns):
    run = await JobRun.of(ns, indexed(7, "each"))
    pods = await run.running(7)
    for index in 0, 1, 3, 4, 5:
        await run.end(pods[index])
    await run.end(pods[2], 1)
    await run.reports(active=2, ready=2, succeeded=5, failed=1, completedIndexes="0,1,3-5")
    for pod in await run.running(2):
        await run.end(pod)
    await run.completes(succeeded=7, failed=1, completedIndexes="0-6")


@indexes.add
async def an_index_has_its_own_limit(ns):
    policy = {"rules": [on_exit("Ignore", 3), on_exit("FailIndex", 4)]}
    run = await JobRun.of(ns, indexed(3, "own", backoffLimitPerIndex=1, podFailurePolicy=policy))
    good, hopeless, pod = await run.running(3)
    assert (await run.status()).failed_indexes == ""
    await run.end(good)
    await run.end(hopeless, 4)
    seen = []
    for code in 3, 1, 1:
        (pod,) = await run.running(1)
        seen.append([pod.metadata.annotations.get(name) for name in (FAILURES, IGNORED)])
        await run.end(pod, code)
    assert seen == [["0", None], ["0", "1"], ["1", "1"]]
    counts = {"succeeded": 1, "failed": 3, "completedIndexes": "0", "failedIndexes": "1,2"}
    await run.fails(("FailedIndexes", "Job has failed indexes"), **counts)


@indexes.add
async def a_failed_pod_is_kept_for_its_successor(ns):
    run = await JobRun.of(ns, indexed(1, "kept", backoffLimitPerIndex=1))
    (pod,) = await run.running(1)
    await run.reports(active=1, ready=1)
    await run.end(pod, 1, seconds_ago=-3600)
    await run.reports()
    await stays(run.tracked, {pod.name})
    await run.end(pod, 1)
    await run.reports(active=1, ready=1, failed=1)


@indexes.add
async def too_many_failed_indexes(ns):
    run = await JobRun.of(ns, indexed(3, "most", backoffLimitPerIndex=0, maxFailedIndexes=1))
    first, _, last = await run.running(3)
    await run.end(first, 1)
    await run.reports(active=2, ready=2, failed=1, failedIndexes="0")
    await run.end(last, 1)
    message = "Job has exceeded the specified maximal number of failed indexes"
    await run.fails(("MaxFailedIndexesExceeded", message), failed=3, failedIndexes="0,2")


@indexes.add
async def a_success_policy_stops_the_rest(ns):
    rules = [{"succeededIndexes": "0"}, {"succeededIndexes": "1-3", "succeededCount": 2}]
    run = await JobRun.of(ns, indexed(5, "enough", successPolicy={"rules": rules}))
    pods = await run.running(5)
    await run.end(pods[1])
    await run.end(pods[4])
    await run.reports(active=3, ready=3, succeeded=2, completedIndexes="1,4")
    await run.end(pods[3])
    why = "SuccessPolicy", "Matched rules at index 1"
    await run.completes(why, succeeded=3, completedIndexes="1,3,4")


@indexes.add
async def shrinking_drops_indexes(ns):
    run = await JobRun.of(ns, indexed(4, "elastic"))
    pods = await run.running(4)
    await run.end(pods[0])
    await run.end(pods[3])
    await run.reports(active=2, ready=2, succeeded=2, completedIndexes="0,3")
    await run.edit(completions=2, parallelism=2)
    await run.reports(active=1, ready=1, succeeded=1, completedIndexes="0")
    assert [pod.name for pod in await run.running(1)] == [pods[1].name]


@edits.add
async def suspending_and_resuming(ns):
    run = await JobRun.of(ns, job("pause", completions=3, parallelism=2, suspend=True))
    suspended = {"Suspended": ("True", "JobSuspended", "Job suspended")}
    await becomes(run.conditions, suspended)
    await run.has_event("Normal", "Suspended", "Job suspended")
    assert ((await run.status()).start_time, await run.pods()) == (None, [])

    await run.edit(suspend=False)
    await run.end((await run.running(2))[0])
    await run.reports(active=2, ready=2, succeeded=1)
    assert await run.conditions() == {"Suspended": ("False", "JobResumed", "Job resumed")}
    await run.has_event("Normal", "Resumed", "Job resumed")
    started = (await run.status()).start_time

    await run.edit(suspend=True)
    await run.reports(succeeded=1)
    assert await run.conditions() == suspended
    assert (await run.status()).start_time == started

    if is_before("1.34.2"):
        return  # The server refuses the new startTime of a Job that has run before.
    await eventually(lambda: datetime.now(UTC) > started + timedelta(seconds=1))
    await run.edit(suspend=False)
    await run.reports(active=2, ready=2, succeeded=1)
    assert (await run.status()).start_time > started


@edits.add
async def lower_parallelism_is_no_failure(ns):
    run = await JobRun.of(ns, job("fewer", completions=5, parallelism=3, backoffLimit=0))
    unready, *others = await run.running(3)
    ns.behave(name=unready.name, ready_after=None)
    await run.reports(active=3, ready=2)
    await run.edit(parallelism=2)
    await run.reports(active=2, ready=2)
    assert await ns.pod_names(run.obj) == {pod.name for pod in others}


@edits.add
async def a_deadline_may_be_added(ns):
    run = await JobRun.of(ns, job("hurry", activeDeadlineSeconds=10**9))
    await run.reports(active=1, ready=1)
    await run.edit(activeDeadlineSeconds=1)
    await run.fails(("DeadlineExceeded", "Job was active longer than specified deadline"), failed=1)
