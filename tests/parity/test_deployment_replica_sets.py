"""Deployments: naming, annotating, adopting and releasing ReplicaSets."""

import pytest

from objects import config_map
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from rollout_driver import DESIRED, MAXIMUM, REVISION
from sandbox import becomes, stays
from workloads import HOLD, all_available, controlled_by, replica_set, with_metadata

FIRST_OF_ONE = {REVISION: "1", DESIRED: "1", MAXIMUM: "2"}


async def existing(ns, replicas, image="app:1", **metadata):
    """A ReplicaSet with the labels that `deploy`'s Deployment selects, known to the manager."""
    manifest = replica_set(replicas, image=image)
    made = await ns.create(with_metadata(manifest, name="mine", labels={"app": "web"}, **metadata))
    return await ns.reports(made, **all_available(replicas))


async def test_annotations_are_copied_to_the_current_replica_set(ns, deploy):
    private = {"kubectl.kubernetes.io/last-applied-configuration": "{}", DESIRED: "9"}
    web = await deploy(1, metadata={"annotations": {"team": "a", **private}})
    old = await web.replica_set()
    assert old.metadata.annotations == {"team": "a", **FIRST_OF_ONE}

    await web.roll_to("app:2")
    new = await web.replica_set("app:2")
    await web.annotate({"team": None, "ticket": "7"})
    expected = {"team": "a", "ticket": "7", **FIRST_OF_ONE, REVISION: "2"}
    await becomes(lambda: ns.annotations(new), expected)
    assert await ns.annotations(old) == {"team": "a", **FIRST_OF_ONE}


async def test_a_replica_set_with_the_same_template_is_adopted_as_it_is(ns, deploy):
    mine = await existing(ns, 1)
    pods = await ns.pod_names(mine)

    web = await deploy(1)
    assert await ns.owners(mine) == controlled_by(web.obj)
    await becomes(lambda: ns.annotations(mine), {REVISION: "1"})
    (only,) = await ns.list(ReplicaSet)
    assert only.spec == mine.spec
    assert only.metadata.labels == {"app": "web"}
    assert {pod.name for pod in await ns.list(Pod)} == pods


@pytest.mark.parametrize("revision", ["41", "3546343826724305832", "+00000000000000000000007"])
async def test_a_replica_set_with_another_template_is_adopted_and_rolled(ns, deploy, revision):
    await existing(ns, 2, image="app:0", annotations={REVISION: revision})

    web, following = await deploy(2), str(int(revision) + 1)
    assert await web.sizes() == {"app:0": 0, "app:1": 2}
    assert await web.revisions() == {"app:0": revision, "app:1": following}
    assert (await web.annotations())[REVISION] == following


async def test_a_later_orphan_is_adopted(ns, deploy):
    web = await deploy(1)

    late = await existing(ns, 0, image="app:0")
    await becomes(lambda: ns.owners(late), controlled_by(web.obj))


async def test_a_replica_set_of_another_controller_is_left_alone(ns, deploy):
    rival = await ns.create(config_map("rival"))
    taken = await existing(ns, 1, ownerReferences=controlled_by(rival))

    web = await deploy(1)
    assert (await web.replica_set()).uid != taken.uid
    assert await ns.get(taken) == taken


async def test_a_released_replica_set_makes_its_name_collide(ns, deploy):
    web = await deploy(1)
    first = await web.replica_set()

    await ns.patch(first, metadata={"labels": {"app": "debug"}})
    await becomes(lambda: ns.owners(first), [])
    await web.completes(collisionCount=1)
    assert (await web.replica_set()).name != first.name
    assert (await ns.get(first)).spec.replicas == 1


async def test_an_edited_replica_set_makes_its_name_collide(ns, deploy):
    web = await deploy(1)
    first = await web.replica_set()

    containers = [{"name": "app", "image": "edited"}]
    await ns.patch(first, spec={"template": {"spec": {"containers": containers}}})
    await web.reaches({"edited": 0, "app:1": 1})
    assert await web.revisions() == {"edited": "1", "app:1": "2"}
    assert (await ns.get(web.obj)).status.collision_count == 1


async def test_a_deleted_replica_set_is_made_again_under_its_name(ns, deploy):
    web = await deploy(1)
    first = await web.replica_set()

    await ns.delete(first)
    second = await web.replica_set()
    assert second.name == first.name
    assert second.uid != first.uid
    await web.completes()


async def test_a_replica_set_scaled_by_hand_is_scaled_back(ns, deploy):
    web = await deploy(1)

    await ns.scale(await web.replica_set(), 3)
    await web.reaches({"app:1": 1})


async def test_a_deployment_being_deleted_only_counts(ns, deploy):
    web = await deploy(1, metadata={"finalizers": [HOLD]})
    await ns.delete(web.obj)
    await web.completes()

    orphan = await existing(ns, 0, image="app:0")
    await web.set_image("app:2")
    await web.edit(replicas=3)
    await web.reports(replicas=1, readyReplicas=1, availableReplicas=1)
    await stays(web.sizes, {"app:1": 1})
    assert await ns.owners(orphan) == []


async def test_the_longest_name_is_cut_to_make_room_for_the_hash(deploy):
    web = await deploy(1, metadata={"name": "n" * 253})

    made = await web.replica_set()
    suffix = "-" + made.metadata.labels["pod-template-hash"]
    assert made.name == "n" * (253 - len(suffix)) + suffix
