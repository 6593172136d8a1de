"""What the garbage collector deletes, and what it leaves."""

import asyncio
import json

import pytest

from objects import fresh_group
from owning import (
    PATIENCE,
    Objects,
    broken_api,
    custom_kind,
    dead_reference,
    reference,
    unconvertible_object,
)
from pyinformer.api.apps.v1 import ControllerRevision, ReplicaSet, StatefulSet
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Event, Pod, Secret
from pyinformer.api.core.v1 import PersistentVolumeClaim as Claim
from pyinformer.api.rbac.v1 import ClusterRole
from waiting import eventually
from workloads import HOLD, deployment, template, workload

CONTROLLERS = ["serviceaccount", "replicaset", "deployment", "statefulset", "garbagecollector"]
CONTROLLERS += ["job", "ttl-after-finished"]


@pytest.fixture
def here(ns):
    return Objects(ns.client, ns.name)


async def test_a_background_deletion_reaches_every_generation_and_nothing_else(here, manager):
    owner, other = await here.make("owner"), await here.make("other")
    child = await here.make("child", reference(owner), kind=Secret)
    grandchild = await here.make("grandchild", reference(child))
    others_child = await here.make("others-child", reference(other))
    await here.delete(owner)

    await here.go(child, grandchild)
    await here.collector_passes()
    await here.are_untouched(other, others_child)
    writes = manager.writes(here.namespace)
    assert {verb for user, verb, _ in writes if user == "generic-garbage-collector"} == {"delete"}


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_a_deployment_takes_its_replica_sets_and_pods(ns, here, propagation):
    web = await ns.create(deployment(2))
    await ns.kubectl("rollout", "status", "deployment/web")
    await here.delete(web, propagation)

    await here.go(web)
    if propagation == "Background":
        await here.go(*await ns.list(ReplicaSet), *await ns.list(Pod))
    assert await ns.list(ReplicaSet) == await ns.list(Pod) == []


@pytest.mark.parametrize("propagation", ["Background", "Foreground", "Orphan"])
async def test_one_living_owner_keeps_an_object(here, propagation):
    first, second = await here.make("first"), await here.make("second")
    shared = await here.make("shared", reference(first, True), reference(second, True))
    await here.delete(first, propagation)

    await here.go(first)
    await here.until(shared, lambda found: found.owner_refs == shared.owner_refs[1:])
    await here.delete(second)
    await here.go(shared)


async def test_an_owner_is_known_by_its_uid(here):
    namesake = await here.make("owner")
    of_predecessor = await here.make("old", dead_reference(name="owner"))
    of_namesake = await here.make("new", reference(namesake))

    await here.go(of_predecessor)
    await here.collector_passes()
    await here.are_untouched(namesake, of_namesake)


async def test_an_owner_that_cannot_be_looked_up_or_is_held_keeps_its_dependents(here):
    held = await here.make("held", finalizers=[HOLD])
    unknown = dead_reference(apiVersion="unknown.example.com/v1", kind="Widget")
    kept = [
        await here.make("of-held", reference(held)),
        await here.make("unknown-group", unknown),
        await here.make("unknown-kind", dead_reference(kind="Widget")),
        await here.make("unknown-version", dead_reference(apiVersion="v9")),
        await here.make("dead-and-unknown", dead_reference(), unknown),
    ]
    await here.delete(held)

    await here.collector_passes()
    await here.are_untouched(*kept)
    await here.edit(held, finalizers=None)
    await here.go(kept[0])
    for obj in kept[1:]:
        await here.delete(obj)


async def test_a_foreground_deletion_waits_for_blocking_dependents_only(here):
    owner = await here.make("owner")
    child = await here.make("child", reference(owner, True))
    grandchild = await here.make("grandchild", reference(child, True), finalizers=[HOLD])
    loose = await here.make("loose", reference(owner), finalizers=[HOLD])
    await here.collector_passes()
    await here.delete(owner, "Foreground")

    await here.terminate(grandchild)
    await here.terminate(loose)
    await here.collector_passes()
    assert await here.finalizers(owner) == await here.finalizers(child) == ("foregroundDeletion",)
    await here.edit(grandchild, finalizers=None)
    await here.go(child, owner)
    assert await here.finalizers(loose) == (HOLD,)


async def test_a_cycle_is_kept_until_one_of_it_is_deleted(here):
    first = await here.make("first")
    second = await here.make("second", reference(first, True))
    third = await here.make("third", reference(second, True))
    first = await here.edit(first, ownerReferences=[reference(third, True)])
    await here.collector_passes()
    await here.are_untouched(first, second, third)

    await here.delete(first, "Foreground")
    await here.go(first, second, third)


async def test_a_dependents_own_finalizer_chooses_its_policy(here):
    owner = await here.make("owner")
    child = await here.make("child", reference(owner), finalizers=["orphan"])
    grandchild = await here.make("grandchild", reference(child))
    await here.collector_passes()
    await here.delete(owner)

    await here.go(child)
    await here.collector_passes()
    assert (await here.current(grandchild)).owner_refs == ()


async def test_orphaning_changes_only_the_reference_even_of_a_revision(ns, here):
    owner = await here.make("owner", finalizers=[HOLD])
    child = await here.make("child", reference(owner, True), data={"a": "b"})
    # As the Go binary stores it: sorted, compact, with these escapes and a large integer.
    data = (
        r'{"spec":{"template":{"$patch":"replace","args":["a \u0026\u0026 b \u003c é"],'
        r'"empty":{},"large":9007199254740993,"none":null}}}'
    )
    metadata = json.dumps({"name": "r", "ownerReferences": [reference(owner, True)]})
    await ns.client.request(
        "POST",
        f"/apis/apps/v1/namespaces/{ns.name}/controllerrevisions",
        body=f'{{"metadata":{metadata},"revision":1,"data":{data}}}'.encode(),
    )
    (revision,) = await ns.list(ControllerRevision)
    await here.collector_passes()
    await here.delete(owner, "Orphan")

    await here.until(owner, lambda found: found.metadata.finalizers == (HOLD,))
    await here.edit(owner, finalizers=None)
    await here.collector_passes()
    for before in child, revision:
        after = await here.current(before)
        changes = {"ownerReferences": None, "resourceVersion": after.resource_version}
        assert after == before.merge({"metadata": changes})


async def test_an_orphaned_stateful_set_leaves_its_pod_and_revision(ns, here):
    containers = [{"name": "app", "image": "app:1", "args": ["a && b < é"]}]
    web = await ns.create(workload(StatefulSet, 1, template={"spec": {"containers": containers}}))
    await ns.kubectl("rollout", "status", "statefulset/web")
    (pod,), (revision,) = await ns.list(Pod), await ns.list(ControllerRevision)
    await here.delete(web, "Orphan")

    await here.go(web)
    await here.collector_passes()
    for obj in await here.current(pod), await here.current(revision):
        assert (obj.owner_refs, obj.metadata.deletion_timestamp) == ((), None)


async def test_a_reference_does_not_reach_into_another_namespace(ns, here, client):
    owner = await here.make("owner")
    child = await here.make("child", reference(owner, True))
    await here.collector_passes()
    copy = await Objects(client, "default").make(ns.name, reference(owner, True))
    role = await Objects(client, "").make(ns.name, reference(owner), kind=ClusterRole)

    async def warnings(obj):
        about = {"involvedObject.uid": obj.uid}
        events = await client.list(Event, namespace="default", field_selector=about)
        return {(each.source.component, each.type, each.reason, each.message) for each in events}

    try:
        await here.go(copy)
        for obj in copy, role:
            message = (
                f"ownerRef [v1/ConfigMap, namespace: {obj.namespace}, name: owner, "
                f'uid: {owner.uid}] does not exist in namespace "{obj.namespace}"'
            )
            assert await eventually(lambda obj=obj: warnings(obj)) == {
                ("garbage-collector-controller", "Warning", "OwnerRefInvalidNamespace", message)
            }
        await here.collector_passes()
        await here.are_untouched(owner, child, role)

        await here.delete(owner)
        await here.go(child)
        await here.collector_passes()
        await here.are_untouched(role)
    finally:
        await here.delete(role)


@pytest.mark.parametrize(
    ("api_version", "kind", "is_kept"),
    [("v1", "Secret", False), ("v1", "Node", False), ("example.com/v1", "Unserved", True)],
)
async def test_another_namespace_s_uid_is_reported_whatever_kind_is_named(
    ns, here, client, api_version, kind, is_kept
):
    elsewhere = Objects(client, "default")
    owner = await elsewhere.make(ns.name)
    await here.collector_passes()
    child = await here.make("child", reference(owner, apiVersion=api_version, kind=kind))

    message = (
        f"ownerRef [{api_version}/{kind}, namespace: {ns.name}, name: {owner.name}, "
        f'uid: {owner.uid}] does not exist in namespace "{ns.name}"'
    )
    assert await eventually(lambda: ns.events(child)) == {
        ("garbage-collector-controller", "Warning", "OwnerRefInvalidNamespace", message)
    }
    if is_kept:
        await here.collector_passes()
        await here.delete(child)
    await here.go(child)
    await here.are_untouched(owner)


@pytest.mark.parametrize("propagation", ["Background", "Orphan"])
async def test_a_cluster_scoped_owner_owns_in_any_namespace(here, client, propagation):
    cluster = Objects(client, "")
    owner = await cluster.make(here.namespace, kind=ClusterRole)
    child = await here.make("child", reference(owner))
    role = await cluster.make(f"{here.namespace}-child", reference(owner), kind=ClusterRole)
    await here.collector_passes()
    await here.are_untouched(child, role)
    await here.delete(owner, propagation)

    await here.go(owner)
    if propagation == "Orphan":
        assert [(await here.current(obj)).owner_refs for obj in (child, role)] == [(), ()]
        await here.delete(role)
    await here.go(role)


async def test_custom_kinds_are_followed_as_they_come_and_go(here, client):
    async def until_followed(kind):
        await here.go(await here.make("probe", dead_reference(), kind=kind))

    async def as_owners_and_dependents():
        async with custom_kind(client) as kind:
            await until_followed(kind)
            owner = await here.make("top", kind=kind)
            child = await here.make("middle", reference(owner, True))
            grandchild = await here.make("bottom", reference(child, True), kind=kind)
            parent = await here.make("parent")
            orphan = await here.make("orphan", reference(parent), kind=kind)
            await asyncio.sleep(0.5)  # For the Go binary, whose cache must show the orphan.
            await here.delete(owner, "Foreground")
            await here.delete(parent, "Orphan")
            await here.go(owner, child, grandchild, parent)
            assert (await here.current(orphan)).owner_refs == ()

    async def deleted_and_created_again():
        group = fresh_group()
        async with custom_kind(client, group) as kind:
            await until_followed(kind)
            first = await here.make("of-first", reference(await here.make("w", kind=kind)))
            await here.collector_passes()
            await here.are_untouched(first)
        await here.go(first)
        async with custom_kind(client, group) as kind:
            await until_followed(kind)
            owner = await here.make("w", kind=kind)
            second = await here.make("of-second", reference(owner))
            await here.collector_passes()
            await here.are_untouched(second)
            await here.delete(owner)
            await here.go(second)

    async with asyncio.timeout(3 * PATIENCE):
        await asyncio.gather(as_owners_and_dependents(), deleted_and_created_again())


async def test_collection_goes_on_beside_a_broken_aggregated_api(here, client):
    async with broken_api(client) as api_version:
        kept = await here.make("kept", dead_reference(apiVersion=api_version, kind="Widget"))
        owner = await here.make("owner")
        child = await here.make("child", reference(owner, True))
        await here.collector_passes()
        await here.delete(owner, "Foreground")

        await here.go(child, owner)
        await here.are_untouched(kept)
        await here.delete(kept)


async def test_a_reference_to_a_version_that_is_not_served_never_costs_a_claim(ns, here):
    web = await ns.create(deployment(0))
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = [
        await here.make(f"data-{n}", reference(web, apiVersion=old), kind=Claim, spec=spec)
        for n, old in enumerate(["extensions/v1beta1", "apps/v1beta2"])
    ]
    witness = await here.make("witness", reference(web))
    await here.collector_passes()
    await here.delete(web)

    await here.go(witness)
    await here.collector_passes()
    await here.are_untouched(*claims)


@pytest.mark.parametrize("oddity", [{"kind": "deployment"}, {"name": "no/such"}], ids=str)
async def test_an_oddly_spelt_reference_does_not_block_a_foreground_deletion(ns, here, oddity):
    web = await ns.create(deployment(0))
    child = await here.make("child", reference(web, True, **oddity))
    await here.collector_passes()
    if "kind" in oddity:
        await here.are_untouched(child)
    await here.delete(web, "Foreground")
    await here.go(child, web)


async def test_a_dead_conversion_webhook_holds_up_no_other_deletion(ns, here, client):
    async with unconvertible_object(here):
        spec = {"ttlSecondsAfterFinished": 0, "template": template(restartPolicy="Never")}
        ns.behave(exit_after=0)
        job, parent = await here.make("job", kind=Job, spec=spec), await here.make("parent")
        child = await here.make("child", reference(parent))
        await here.delete(parent, "Orphan")
        await here.go(job, parent)
        assert (await here.current(child)).owner_refs == ()
