"""The revisions of DaemonSets and StatefulSets: their bytes, undo, limits and older forms."""

import json
import ssl

import aiohttp
import pytest

from kcm_controllers.workloads.history.data import serialised
from kcm_controllers.workloads.history.revisions import new_revision, patch_of
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from sandbox import becomes, stays
from sets import (
    AWKWARD,
    REVISION,
    daemon_set,
    has_status,
    images,
    orphan,
    pod_uids,
    revision_images,
    revisions,
    rolls_out,
    set_image,
    stateful_set,
)
from workloads import bare_pod, controlled_by, with_metadata

CONTROLLERS = ["serviceaccount", "daemonset", "statefulset"]


@pytest.fixture(params=[DaemonSet, StatefulSet], ids=["ds", "sts"])
async def single(request, ns):
    """Makes the manifest of a set with one pod."""

    def single(**spec):
        manifest = daemon_set(**spec) if request.param is DaemonSet else stateful_set(1, **spec)
        return manifest.merge({"spec": {"template": {"spec": {"nodeName": "node-1"}}}})

    yield single
    await ns.client.delete_collection(request.param, namespace=ns.name)


@pytest.fixture
def stored_bytes(plane):
    """Reads a revision over protobuf, as the Go binary does. JSON would be encoded afresh."""
    user = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]
    tls = ssl.create_default_context(cafile=plane.ca_file)
    tls.load_cert_chain(user["client-certificate"], user["client-key"])

    async def read(revision):
        path = f"/apis/apps/v1/namespaces/{revision.namespace}/controllerrevisions/{revision.name}"
        headers = {"Accept": "application/vnd.kubernetes.protobuf"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            return await (await session.get(plane.server + path, ssl=tls)).read()

    return read


async def as_served(ns, manifest):
    return await ns.client.create(with_metadata(manifest, namespace=ns.name), dry_run=True)


async def test_undo_reuses_a_revision_with_the_very_bytes_of_the_template(ns, single, stored_bytes):
    owner = await ns.create(single(template=AWKWARD))
    await rolls_out(ns, owner, 1)
    (first,) = (await revisions(ns, owner)).values()
    assert serialised(patch_of(owner)) in await stored_bytes(first)
    if isinstance(owner, StatefulSet):
        assert first.name == new_revision(owner, 1, 0).name

    await set_image(ns, owner, "app:2")
    await rolls_out(ns, owner, 1)
    await ns.kubectl("rollout", "undo", f"{owner.resource_type.plural}/web")
    await becomes(lambda: revision_images(ns, owner), {2: "app:2", 3: "app:1"})
    await rolls_out(ns, owner, 1)
    assert await images(ns, owner) == ["app:1"]
    assert (await revisions(ns, owner))[3].uid == first.uid
    # kubectl compares bytes too.
    again = await ns.kubectl(
        "rollout", "undo", f"{owner.resource_type.plural}/web", "--to-revision=3"
    )
    assert "skipped rollback" in again


async def test_the_history_limit_spares_revisions_in_use(ns, single):
    owner = await ns.create(single(revisionHistoryLimit=1, updateStrategy={"type": "OnDelete"}))
    await rolls_out(ns, owner, 1)
    for number in 2, 3, 4:
        await set_image(ns, owner, f"app:{number}")
        await has_status(ns, owner)
    # Only a DaemonSet counts the one in use towards the limit.
    kept = [1, 4] if isinstance(owner, DaemonSet) else [1, 3, 4]
    await becomes(lambda: revision_images(ns, owner), {n: f"app:{n}" for n in kept})


async def test_a_revision_of_an_older_kubernetes_restarts_no_pod(ns, single):
    manifest = single(template=AWKWARD)
    served = await as_served(ns, manifest)
    patch = patch_of(served)
    template = patch["spec"]["template"]
    template["metadata"]["creationTimestamp"] = None
    del template["spec"]["schedulerName"], template["spec"]["containers"][0]["imagePullPolicy"]
    old = await ns.client.create(orphan(served, serialised(patch)))
    labels = {
        REVISION: "old" if isinstance(served, DaemonSet) else old.name,
        "pod-template-generation": "1",
    }
    pod = await ns.create(with_metadata(bare_pod("web-0", nodeName="node-1"), labels=labels))
    # A watch delivers in order, so the manager has seen both once it has seen a later set's.
    await rolls_out(ns, await ns.create(stateful_set(1, "marker")), 1)

    owner = await ns.create(manifest)
    await rolls_out(ns, owner, 1)
    await stays(lambda: pod_uids(ns, owner), {pod.uid})
    assert await ns.owners(old) == controlled_by(owner)
    if isinstance(owner, StatefulSet):
        assert list(await revisions(ns, owner)) == [1]


async def test_a_name_that_is_taken_raises_the_collision_count(ns, single):
    owner = await ns.create(single())
    await rolls_out(ns, owner, 1)
    taken = (await revisions(ns, owner))[1]
    await ns.patch(owner, spec={"revisionHistoryLimit": 0})
    await set_image(ns, owner, "app:2")
    await rolls_out(ns, owner, 1)
    await becomes(lambda: revision_images(ns, owner), {2: "app:2"})
    await ns.create(ControllerRevision(metadata={"name": taken.name}, data={"a": 1}, revision=1))

    await set_image(ns, owner, "app:1")
    await has_status(ns, owner, collisionCount=1)
    await rolls_out(ns, owner, 1)
    assert (await revisions(ns, owner))[3].name != taken.name


async def test_copies_of_a_daemon_set_s_revision_are_merged(ns):
    owner = await ns.create(daemon_set(template={"spec": {"nodeName": "node-1"}}))
    await rolls_out(ns, owner, 1)
    (pod,) = await ns.children(owner)
    await ns.client.create(
        orphan(owner, serialised(patch_of(owner)), "web-copy").replace(revision=7)
    )

    await becomes(lambda: revision_images(ns, owner), {7: "app:1"})
    assert (await ns.get(pod)).metadata.labels[REVISION] == "copy"
    assert await pod_uids(ns, owner) == {pod.uid}
    await ns.delete(owner)


async def test_a_client_can_put_an_owned_copy_in_place_of_a_daemon_set_s_revision(ns):
    manifest = daemon_set(template={"spec": {"nodeName": "node-1"}})
    owner = await ns.create(manifest)
    await rolls_out(ns, owner, 1)
    pods, first = await pod_uids(ns, owner), (await revisions(ns, owner))[1]

    async def manager_catches_up(name):
        """A watch delivers in order, and a set needs several syncs to roll out."""
        marker = await ns.create(daemon_set(name, template={"spec": {"nodeName": "node-1"}}))
        await rolls_out(ns, marker, 1)

    await ns.patch(first, metadata={"labels": {first.name: "patched"}})
    await manager_catches_up("one")
    copy = orphan(owner, serialised(patch_of(owner)), "web-copy")
    metadata = copy.metadata.replace(owner_references=first.owner_refs)
    await ns.client.create(copy.replace(metadata=metadata, revision=2))
    await manager_catches_up("two")
    assert set(await revisions(ns, owner)) == {1, 2}

    await ns.delete(first)
    await manager_catches_up("three")
    assert set(await revisions(ns, owner)) == {2}
    assert await pod_uids(ns, owner) == pods
    await set_image(ns, owner, "app:2")
    await becomes(lambda: revision_images(ns, owner), {2: "app:1", 3: "app:2"})
    await ns.client.delete_collection(DaemonSet, namespace=ns.name)
