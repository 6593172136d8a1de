"""Deployments: scaling and pausing, at rest and during a rollout."""

import pytest

from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.autoscaling.v1 import Scale
from rollout_driver import AVAILABLE, DESIRED, MAXIMUM, REVISION, UNAVAILABLE, progressed, scaled
from sandbox import becomes, stays
from workloads import NEVER_READY, rolling

PAUSED = ("Unknown", "DeploymentPaused", "Deployment is paused")
RESUMED = ("Unknown", "DeploymentResumed", "Deployment is resumed")


async def test_scaling_makes_no_new_revision(ns, deploy):
    web = await deploy(1)

    await web.edit(replicas=5)
    await web.completes()
    made = await web.replica_set()
    assert made.metadata.annotations == {REVISION: "1", DESIRED: "5", MAXIMUM: "7"}

    await web.edit(replicas=0)
    await web.completes()
    assert await ns.annotations(made) == {REVISION: "1", DESIRED: "0", MAXIMUM: "0"}
    assert await web.conditions() == {"Available": AVAILABLE, "Progressing": progressed(made)}

    await web.edit(replicas=2)
    await web.completes()
    assert await web.revisions() == {"app:1": "1"}
    steps = [(0, 1), (1, 5), (5, 0), (0, 2)]
    await becomes(web.events, {scaled(made, *step) for step in steps})


async def test_an_empty_deployment_still_has_revisions(deploy):
    web = await deploy(0)
    await web.roll_to("app:2")

    await becomes(web.revisions, {"app:1": "1", "app:2": "2"})
    new = await web.replica_set("app:2")
    await becomes(web.conditions, {"Available": AVAILABLE, "Progressing": progressed(new)})
    assert await web.events() == set()


async def test_the_scale_subresource(ns, client, deploy):
    web = await deploy(1)
    scale = client.subresource(Deployment, "web", "scale", namespace=ns.name)

    await scale.patch(Scale, {"spec": {"replicas": 2}})
    await web.completes()
    assert (await scale.get(Scale)).status.to_dict() == {"replicas": 2, "selector": "app=web"}


@pytest.fixture
async def stuck(deploy):
    web = await deploy(10, strategy=rolling(3, 2))
    await web.set_image(NEVER_READY)
    await web.reaches({"app:1": 8, NEVER_READY: 5})
    return web


async def test_scaling_up_in_a_rollout_is_proportional(stuck):
    await stuck.edit(replicas=15)

    await stuck.reaches({"app:1": 11, NEVER_READY: 7})
    for each in (await stuck.replica_sets()).values():
        assert each.metadata.annotations[DESIRED] == "15"
        assert each.metadata.annotations[MAXIMUM] == "18"


async def test_scaling_down_in_a_rollout_is_proportional(stuck):
    # Paused, or the rollout would move on from the proportional sizes at once.
    await stuck.edit(replicas=5, paused=True)
    await stuck.reaches({"app:1": 5, NEVER_READY: 3})

    await stuck.edit(paused=False)
    await stuck.reaches({"app:1": 3, NEVER_READY: 5})

    await stuck.edit(replicas=0)
    await stuck.reaches({"app:1": 0, NEVER_READY: 0})


async def test_a_paused_deployment_scales_but_does_not_roll(deploy):
    web = await deploy(1)
    await web.edit(paused=True)
    await becomes(web.progress, PAUSED)

    await web.set_image("app:2")
    await web.edit(replicas=2)
    await web.reports(replicas=2, readyReplicas=2, availableReplicas=2)
    await stays(web.sizes, {"app:1": 2})
    assert await web.conditions() == {"Available": AVAILABLE, "Progressing": PAUSED}

    await web.edit(paused=False)
    await web.completes()
    assert await web.sizes() == {"app:1": 0, "app:2": 2}
    await becomes(web.progress, progressed(await web.replica_set("app:2")))


async def test_a_deployment_that_starts_paused_makes_nothing(deploy):
    web = await deploy(1, paused=True, wait=False)

    await becomes(web.conditions, {"Available": UNAVAILABLE, "Progressing": PAUSED})
    await web.reports()
    assert await web.sizes() == {}
    assert await web.annotations() == {}


async def test_pausing_holds_a_rollout_where_it_is(ns, deploy):
    web = await deploy(2, strategy=rolling(1, 0))
    await web.set_image(NEVER_READY)
    await web.reaches({"app:1": 2, NEVER_READY: 1})
    await web.edit(paused=True)
    await becomes(web.progress, PAUSED)

    ns.behave(image=NEVER_READY)
    await web.reports(replicas=3, updatedReplicas=1, readyReplicas=3, availableReplicas=3)
    await stays(web.sizes, {"app:1": 2, NEVER_READY: 1})


async def test_resuming_is_reported_until_there_is_progress(deploy):
    web = await deploy(1, image=NEVER_READY, wait=False)
    await web.reports(replicas=1, updatedReplicas=1, unavailableReplicas=1)
    await web.edit(paused=True)
    await becomes(web.progress, PAUSED)

    await web.edit(paused=False)
    await becomes(web.progress, RESUMED)
    await stays(web.progress, RESUMED)
