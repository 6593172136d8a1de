"""Deployments: the conditions that tell how a rollout fares."""

import re
import time

from admission import denial, refusing
from pyinformer.api import find_condition
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import ServiceAccount
from rollout_driver import AVAILABLE, UNAVAILABLE, progressed, progressing
from sandbox import becomes, stays
from waiting import eventually
from workloads import NEVER_READY, replica_set, with_metadata

NO_DEADLINE = 2**31 - 1


def timed_out(replica_set):
    message = f'ReplicaSet "{replica_set.name}" has timed out progressing.'
    return "False", "ProgressDeadlineExceeded", message


async def test_the_stages_of_a_first_rollout(ns, deploy):
    async with ns.recording(Deployment) as history:
        web = await deploy(1, image=NEVER_READY, wait=False)
        made = await web.replica_set(NEVER_READY)
        await becomes(web.conditions, {"Available": UNAVAILABLE, "Progressing": progressing(made)})
        ns.behave()
        await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(made)})

    stages = [find_condition(each.status.conditions, "Progressing") for _, each in history]
    first, *_, last = filter(None, stages)
    assert (first.status, first.reason, first.message) == (
        "True",
        "NewReplicaSetCreated",
        f'Created new replica set "{made.name}"',
    )
    assert last.last_transition_time == first.last_transition_time
    assert last.last_update_time >= first.last_update_time


async def test_a_missed_deadline_and_the_recovery(ns, deploy):
    started = time.time()
    web = await deploy(1, image=NEVER_READY, progressDeadlineSeconds=2, wait=False)
    made = await web.replica_set(NEVER_READY)

    await becomes(web.conditions, {"Available": UNAVAILABLE, "Progressing": timed_out(made)})
    assert time.time() - started > 1  # Timestamps lose their fraction of a second.

    await web.edit(paused=True)
    await web.reports(replicas=1, updatedReplicas=1, unavailableReplicas=1)
    assert await web.progress() == timed_out(made)

    await web.edit(paused=False)
    ns.behave()
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(made)})


async def test_no_deadline_runs_after_a_complete_rollout(ns, deploy):
    web = await deploy(1, progressDeadlineSeconds=1)
    done = progressed(await web.replica_set())
    await becomes(web.progress, done)

    ns.behave(ready_after=None)
    await becomes(web.conditions, {"Available": UNAVAILABLE, "Progressing": done})
    await stays(web.progress, done, seconds=2.5)


async def test_without_a_deadline_there_is_no_progress_condition(deploy):
    web = await deploy(1, progressDeadlineSeconds=NO_DEADLINE)
    assert await web.conditions() == {"Available": AVAILABLE}

    await web.edit(progressDeadlineSeconds=600)
    await becomes(web.progress, progressed(await web.replica_set()))

    await web.edit(progressDeadlineSeconds=NO_DEADLINE)
    await becomes(web.conditions, {"Available": AVAILABLE})


async def test_a_deadline_set_later_finds_the_replica_set(deploy):
    web = await deploy(1, image=NEVER_READY, progressDeadlineSeconds=NO_DEADLINE, wait=False)
    await web.reports(replicas=1, updatedReplicas=1, unavailableReplicas=1)
    made = await web.replica_set(NEVER_READY)

    await web.edit(progressDeadlineSeconds=600)
    found = ("True", "FoundNewReplicaSet", f'Found new replica set "{made.name}"')
    await becomes(web.progress, found)


async def test_min_ready_seconds_reaches_only_the_current_replica_set(deploy):
    web = await deploy(1, minReadySeconds=300, wait=False)
    await web.reports(replicas=1, updatedReplicas=1, readyReplicas=1, unavailableReplicas=1)
    assert (await web.replica_set()).spec.min_ready_seconds == 300
    assert (await web.conditions())["Available"] == UNAVAILABLE

    await web.edit(minReadySeconds=0)
    await web.completes()
    await web.roll_to("app:2")
    await web.edit(minReadySeconds=300)
    await web.reports(replicas=1, updatedReplicas=1, readyReplicas=1, unavailableReplicas=1)
    found = {image: rs.spec.min_ready_seconds for image, rs in (await web.replica_sets()).items()}
    assert found == {"app:1": 0, "app:2": 300}


async def test_a_replica_failure_is_passed_up(ns, deploy):
    web = await deploy(1, template={"spec": {"serviceAccountName": "missing"}}, wait=False)
    made = await web.replica_set()

    failure = await eventually(lambda: ns.condition(made, "ReplicaFailure"))
    assert failure[:2] == ("True", "FailedCreate")
    await becomes(lambda: ns.condition(web.obj, "ReplicaFailure"), failure)
    await web.reports(unavailableReplicas=1)

    await ns.create(ServiceAccount.from_dict({"metadata": {"name": "missing"}}))
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(made)})


async def test_a_terminating_namespace_is_no_failure(ns, deploy):
    web = await deploy(1)
    before = await web.conditions()
    await ns.start_terminating()

    await web.set_image("app:2")
    await stays(web.conditions, before)
    assert await web.sizes() == {"app:1": 1}
    assert {type for _, type, _, _ in await web.events()} == {"Normal"}


async def test_a_refused_replica_set_is_reported_until_one_is_made(ns, deploy):
    probe = with_metadata(replica_set(0), namespace=ns.name)
    async with refusing(ns, "CREATE", ReplicaSet, lambda: ns.client.create(probe, dry_run=True)):
        web = await deploy(1, wait=False)
        status, reason, message = await eventually(web.progress)
        assert (status, reason) == ("False", "ReplicaSetCreateError")
        assert re.fullmatch(
            r'Failed to create new replica set "(web-\w+)": replicasets.apps "\1" is forbidden: '
            + re.escape(denial(ns)),
            message,
        )
        await becomes(web.events, {("deployment-controller", "Warning", reason, message)})

    made = await web.replica_set()
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(made)})
