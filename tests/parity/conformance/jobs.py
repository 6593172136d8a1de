"""Jobs and CronJobs. A counterpart ends the pods itself, so long ago that no back-off is left."""

from datetime import timedelta

from batch_objects import INDEX, ago, cronjob, job, on_condition, on_exit
from job_driver import JobRun
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from pyinformer.api.policy.v1 import Eviction
from sandbox import becomes
from tests.parity.conformance import steps
from tests.parity.conformance.steps import update
from waiting import eventually
from workloads import controlled_by, with_metadata

INDEXED = {"completionMode": "Indexed"}


async def _start(ns, name, parallelism=2, completions=4, **spec):
    limit = {} if "backoffLimitPerIndex" in spec else {"backoffLimit": 6}
    sizes = {"parallelism": parallelism, "completions": completions}
    return await JobRun.of(ns, job(name, **sizes | limit | spec))


def _index(pod):
    return int(pod.metadata.annotations[INDEX])


async def _ends(run, outcome, reason, exit_code=lambda pod: 0):
    """Ends each pod that runs with its `exit_code`, unless that is None, and gives the status."""

    async def verdicts():
        for pod in await run.ns.children(run.obj):
            if pod.status.phase == "Running" and (code := exit_code(pod)) is not None:
                await run.end(pod, code)
        found = await run.conditions()
        return {type: why for type, (holds, why, _) in found.items() if holds == "True"}

    interim = "SuccessCriteriaMet" if outcome == "Complete" else "FailureTarget"
    await becomes(verdicts, {interim: reason, outcome: reason})
    status = await run.status()
    assert (status.active, status.ready, status.terminating) == (0, 0, 0)
    return status


async def an_indexed_job_gives_each_pod_its_index_and_hostname(ns):
    run = await _start(ns, "indexed-job", **INDEXED)
    assert (await _ends(run, "Complete", "CompletionsReached")).succeeded == 4
    found = sorted((_index(pod), pod.spec.hostname) for pod in await run.pods())
    assert found == [(index, f"indexed-job-{index}") for index in range(4)]


async def pods_that_restart_in_place_complete_the_job(ns):
    run = await _start(ns, "fail-once-local", template={"spec": {"restartPolicy": "OnFailure"}})
    for done in {}, {"succeeded": 2}:
        for pod in await run.running(2):
            restarted = pod.status.container_statuses[0].replace(restart_count=1)
            await ns.patch(pod, status={"containerStatuses": [restarted]})
        await run.reports(active=2, ready=2, **done)
        for pod in await run.running(2):
            await run.end(pod)
    await run.completes(succeeded=4)


async def an_exit_code_fails_the_job_early(ns):
    policy = {"rules": [on_exit("FailJob", 1)]}
    run = await _start(ns, "pod-failure-failjob", podFailurePolicy=policy)
    first, _ = await run.running(2)
    await run.end(first, 1)
    await _ends(run, "Failed", "PodFailurePolicy", lambda pod: None)


async def evictions_are_ignored_by_the_failure_policy(ns):
    name = "evicted-pod-ignore-on-disruption-condition"
    policy = {"rules": [on_condition("Ignore", "DisruptionTarget")]}
    ns.behave(stop_after=None)
    run = await _start(ns, name, 3, 3, backoffLimit=2, podFailurePolicy=policy, **INDEXED)
    evicted = await run.running(3)
    for pod in evicted:
        eviction = ns.client.subresource(Pod, pod.name, "eviction", namespace=ns.name)
        await eviction.create(Eviction(metadata={"name": pod.name}))
        await run.end(pod, 137)
    status = await _ends(run, "Complete", "CompletionsReached")
    assert (status.succeeded, status.failed) == (3, 0)
    ns.behave()
    for pod in evicted:
        await steps.is_gone(ns, pod)


async def a_success_policy_for_all_indexes(ns):
    name, policy = "with-success-policy-all-index-succeeded", {"rules": [{"succeededCount": 2}]}
    run = await _start(ns, name, 2, 2, successPolicy=policy, **INDEXED)
    status = await _ends(run, "Complete", "SuccessPolicy")
    assert (status.succeeded, status.failed) == (2, 0)


async def _first_index_is_enough(ns, name, rule, **spec):
    run = await _start(ns, name, 2, 5, successPolicy={"rules": [rule]}, **INDEXED, **spec)
    even, odd = await run.running(2)
    await run.end(odd, 1, seconds_ago=0)
    await run.end(even)
    status = await _ends(run, "Complete", "SuccessPolicy", lambda pod: None)
    assert (status.succeeded, status.completed_indexes) == (1, "0")


async def a_success_policy_for_one_named_index(ns):
    name = "with-success-policy-succeeded-indexed"
    await _first_index_is_enough(ns, name, {"succeededIndexes": "0"})


async def a_success_policy_for_any_one_index(ns):
    name = "with-success-policy-succeeded-count"
    await _first_index_is_enough(ns, name, {"succeededCount": 1}, backoffLimit=2**31 - 1)


async def _odd_indexes_fail(run):
    status = await _ends(run, "Failed", "FailedIndexes", lambda pod: _index(pod) % 2)
    return status.failed_indexes, status.completed_indexes, status.failed, status.succeeded


async def every_index_runs_though_some_fail(ns):
    run = await _start(ns, "with-backoff-limit-per-index", backoffLimitPerIndex=1, **INDEXED)
    assert await _odd_indexes_fail(run) == ("1,3", "0,2", 4, 2)


async def an_exit_code_fails_its_index_without_a_retry(ns):
    spec = {"backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": [on_exit("FailIndex", 1)]}}
    run = await _start(ns, "matching-fail-index-action", 2, 2, **spec, **INDEXED)
    assert await _odd_indexes_fail(run) == ("1", "0", 1, 1)


async def too_many_failed_indexes_end_the_job(ns):
    limits = {"backoffLimitPerIndex": 0, "maxFailedIndexes": 0}
    run = await _start(ns, "with-max-failed-indexes", 1, 4, **limits, **INDEXED)
    status = await _ends(run, "Failed", "MaxFailedIndexesExceeded", lambda pod: 1)
    assert (status.failed_indexes, status.failed) == ("0", 1)


async def a_deleted_job_takes_its_pods_along(ns):
    run = await _start(ns, "foo")
    await run.running(2)
    await ns.delete(run.obj)
    await steps.none_left(ns, Job, Pod)


async def a_pod_is_adopted_again_and_released(ns):
    run = await _start(ns, "adopt-release")
    pod, _ = await run.running(2)
    await update(ns, pod, {"metadata": {"ownerReferences": None}})
    await steps.has_controller(ns, pod, run.obj)
    await update(ns, pod, {"metadata": {"labels": None}})
    await steps.has_controller(ns, pod, None)


async def a_foreign_condition_is_kept(ns):
    def condition_since(moment):
        condition = {"type": "CustomConditionType", "status": "True", "lastTransitionTime": moment}
        return {"conditions": [condition]}

    run = await _start(ns, "suspend-false-to-true")
    pod, _ = await run.running(2)
    annotated = {"annotations": {"patchedstatus": "true"}}
    await ns.patch(run.obj, metadata=annotated, status=condition_since(ago(1)))
    await update(ns, run.obj, {"status": condition_since(later := ago(0))}, "status")
    await run.end(pod)
    await run.reports(active=2, ready=2, succeeded=1)
    [kept] = (await run.status()).conditions
    assert (kept.type, kept.last_transition_time) == ("CustomConditionType", later)


async def a_suspended_job_s_lifecycle(ns):
    run = await _start(ns, "e2e-abcde", suspend=True)
    await steps.strategic_patch(ns, run.obj, {"metadata": {"labels": {"e2e-abcde": "patched"}}})
    await eventually(lambda: ns.condition(run.obj, "Suspended"))
    assert await run.pods() == []
    resumed = {"metadata": {"annotations": {"updated": "true"}}, "spec": {"suspend": False}}
    await update(ns, run.obj, resumed)
    assert (await _ends(run, "Complete", "CompletionsReached")).succeeded == 4
    await steps.goes_with_its_collection(ns, run.obj, propagation="Background")


async def _overdue(ns, name, policy, *, is_running=True, suspend=False):
    """A CronJob for every minute that last ran two minutes ago. Gives it and that run's Job."""
    template = {"spec": {"template": {"spec": {"restartPolicy": "OnFailure"}}}}
    spec = {"concurrencyPolicy": policy, "jobTemplate": template, "suspend": True}
    cron = await ns.create(cronjob("*/1 * * * ?", name, **spec))
    last_run, earlier = ago(0).replace(second=0) - timedelta(minutes=2), None
    status = {"lastScheduleTime": last_run}
    if is_running:
        manifest = job(f"{name}-{int(last_run.timestamp()) // 60}")
        earlier = await ns.create(with_metadata(manifest, ownerReferences=controlled_by(cron)))
        await JobRun(ns, earlier).running(1)
        identity = {"namespace": ns.name, "name": earlier.name, "uid": earlier.uid}
        status["active"] = [{"apiVersion": "batch/v1", "kind": "Job", **identity}]
    await ns.patch(cron, status=status)
    await ns.patch(cron, spec={"suspend": suspend})
    return cron, earlier


async def _active(ns, cron):
    return [reference.name for reference in (await ns.get(cron)).status.active]


async def a_cronjob_runs_jobs_side_by_side(ns):
    async def has_two():
        return len(await _active(ns, cron)) >= 2

    cron, earlier = await _overdue(ns, "concurrent", "Allow")
    await eventually(has_two)
    assert earlier.name in await steps.names(ns, Job)
    await ns.delete(cron)
    await steps.none_left(ns, Job, Pod)


async def a_suspended_cronjob_runs_none(ns):
    cron, _ = await _overdue(ns, "suspended", "Allow", is_running=False, suspend=True)
    marker, _ = await _overdue(ns, "marker", "Forbid", is_running=False)
    await eventually(lambda: _active(ns, marker))
    assert await ns.children(cron, Job) == []


async def a_cronjob_forbids_a_second_job(ns):
    async def has_skipped_a_run():
        return "JobAlreadyActive" in {reason for _, _, reason, _ in await ns.events(cron)}

    cron, earlier = await _overdue(ns, "forbid", "Forbid")
    await eventually(has_skipped_a_run)
    assert await _active(ns, cron) == await steps.names(ns, Job) == [earlier.name]


async def a_cronjob_replaces_its_job(ns):
    async def has_only_a_new_one():
        active = await _active(ns, cron)
        return len(active) == 1 and [earlier.name] != active == await steps.names(ns, Job)

    cron, earlier = await _overdue(ns, "replace", "Replace")
    await eventually(has_only_a_new_one)
    await ns.delete(cron)
