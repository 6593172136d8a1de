"""Deployments: revisions, going back to one, and forgetting the oldest."""

import pytest

from pyinformer.api.apps.v1 import ReplicaSet
from rollout_driver import DESIRED, MAXIMUM, REVISION, REVISION_HISTORY
from sandbox import becomes, stays
from waiting import eventually
from workloads import NEVER_READY, image_of

CAUSE = "kubernetes.io/change-cause"
ROLLBACK_TO = "deprecated.deployment.rollback.to"
SIZED_FOR_ONE = {DESIRED: "1", MAXIMUM: "2"}


@pytest.mark.parametrize(
    ("limit", "kept"), [(0, {"app:4": "4"}), (2, {"app:2": "2", "app:3": "3", "app:4": "4"})]
)
async def test_the_oldest_revisions_are_deleted(deploy, limit, kept):
    web = await deploy(1, revisionHistoryLimit=limit)
    await web.roll_to("app:2", "app:3", "app:4")

    await becomes(web.revisions, kept)
    await stays(web.revisions, kept)


async def test_history_is_trimmed_only_once_the_rollout_is_complete(ns, deploy):
    web = await deploy(1)
    await web.roll_to("app:2")
    await web.set_image(NEVER_READY)
    await web.reaches({"app:1": 0, "app:2": 1, NEVER_READY: 1})

    await web.edit(revisionHistoryLimit=0)
    await stays(web.sizes, {"app:1": 0, "app:2": 1, NEVER_READY: 1})

    ns.behave(image=NEVER_READY)
    await becomes(web.sizes, {NEVER_READY: 1})


async def test_a_paused_deployment_trims_the_history_that_has_no_pods(deploy):
    web = await deploy(1)
    await web.roll_to("app:2")
    await web.edit(paused=True, revisionHistoryLimit=0)
    await becomes(web.sizes, {"app:2": 1})

    await web.set_image("app:3")
    await stays(web.sizes, {"app:2": 1})


async def test_an_earlier_template_reuses_its_replica_set(ns, deploy):
    web = await deploy(1)
    first = await web.replica_set()
    await web.roll_to("app:2", "app:1", "app:2", "app:1")

    assert (await web.replica_set()).uid == first.uid
    assert await ns.annotations(first) == {REVISION: "5", REVISION_HISTORY: "1,3", **SIZED_FOR_ONE}
    second = await web.replica_set("app:2")
    assert second.metadata.annotations == {REVISION: "4", REVISION_HISTORY: "2", **SIZED_FOR_ONE}
    await becomes(web.annotations, {REVISION: "5"})


async def test_kubectl_rollout_history_undo_and_status(ns, deploy):
    web = await deploy(1, metadata={"annotations": {CAUSE: "first"}})
    containers = [{"name": "app", "image": "app:2"}]
    await ns.patch(
        web.obj,
        metadata={"annotations": {CAUSE: "second"}},
        spec={"template": {"spec": {"containers": containers}}},
    )
    await web.completes()

    async def history():
        table = await ns.kubectl("rollout", "history", "deployment/web")
        return [line.split() for line in table.splitlines()[2:] if line]

    assert await history() == [["1", "first"], ["2", "second"]]
    await ns.kubectl("rollout", "undo", "deployment/web")
    status = await ns.kubectl("rollout", "status", "deployment/web", "--timeout=30s")
    assert status.endswith('deployment "web" successfully rolled out\n')
    assert await web.sizes() == {"app:1": 1, "app:2": 0}
    assert await history() == [["2", "second"], ["3", "first"]]

    await ns.kubectl("rollout", "undo", "deployment/web", "--to-revision=2")
    await web.completes()
    assert await web.revisions() == {"app:1": "3", "app:2": "4"}


async def test_kubectl_rollout_restart(ns, deploy):
    web = await deploy(1)
    await ns.kubectl("rollout", "restart", "deployment/web")
    await web.completes()

    found = {
        rs.metadata.annotations[REVISION]: (
            rs.spec.replicas,
            *rs.spec.template.metadata.annotations,
        )
        for rs in await ns.list(ReplicaSet)
    }
    assert found == {"1": (0,), "2": (1, "kubectl.kubernetes.io/restartedAt")}


async def request_rollback(web, revision):
    """Returns the Events that the request gave, once it has been dealt with."""
    await web.annotate({ROLLBACK_TO: revision})

    async def answer():
        assert ROLLBACK_TO not in await web.annotations()
        return {event for event in await web.events() if event[2] != "ScalingReplicaSet"}

    return await eventually(answer)


@pytest.mark.parametrize(("asked", "revision"), [("1", 1), ("0", 2)])
async def test_the_rollback_annotation(ns, deploy, asked, revision):
    web = await deploy(1, metadata={"annotations": {"early": "yes"}})
    await web.roll_to("app:2", "app:3")
    await web.annotate({"late": "yes"})
    await web.completes()

    message = f'Rolled back deployment "web" to revision {revision}'
    assert await request_rollback(web, asked) == {
        ("deployment-controller", "Normal", "DeploymentRollback", message)
    }
    current = await web.completes()
    assert image_of(current) == f"app:{revision}"
    assert current.spec.template.metadata.labels == {"app": "web"}
    await becomes(web.annotations, {REVISION: "4", "early": "yes"})


@pytest.mark.parametrize(
    ("asked", "reason", "message"),
    [
        ("7", "RevisionNotFound", "Unable to find the revision to rollback to."),
        ("0", "RevisionNotFound", "Unable to find last revision."),
        (
            "1",
            "TemplateUnchanged",
            'The rollback revision contains the same template as current deployment "web"',
        ),
    ],
    ids=["unknown", "no-previous", "current"],
)
async def test_a_rollback_to_nowhere_is_dropped_with_a_warning(ns, deploy, asked, reason, message):
    web = await deploy(1)

    assert await request_rollback(web, asked) == {
        ("deployment-controller", "Warning", f"DeploymentRollback{reason}", message)
    }
    assert (await ns.get(web.obj)).spec == web.obj.spec
