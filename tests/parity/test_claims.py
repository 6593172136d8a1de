"""Protection of volumes, claims and attribute classes; ephemeral volumes; ResourceClaims."""

import re

from claims import (
    ALLOCATION,
    CLAIM_SPEC,
    DEVICES,
    SCHEDULERS,
    consumer,
    device_claim,
    ephemeral,
    idle_pod,
    mounting,
    volume,
    volume_claim,
)
from pyinformer.api import owner_reference
from pyinformer.api.core.v1 import PersistentVolumeClaim
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.api.storage.v1 import VolumeAttributesClass
from pyinformer.testing import eventually
from sandbox import becomes, stays

CONTROLLERS = [
    "serviceaccount",
    "pv-protection",
    "pvc-protection",
    "volumeattributesclass-protection-controller",
    "ephemeral-volume",
    "resource-claim-controller",
]
THEIRS = "example.com/theirs"


def names(ns, kind):
    async def names():
        found = await ns.list(kind)
        return {each.name for each in found if each.namespace or each.name.startswith(ns.name)}

    return names


def finalizers(ns, obj):
    async def finalizers():
        return set((await ns.get(obj)).metadata.finalizers)

    return finalizers


async def test_a_volume_is_kept_while_it_is_bound(ns):
    made = await ns.client.create(volume(ns.name))
    await ns.patch(made, metadata={"finalizers": [THEIRS]})
    await becomes(finalizers(ns, made), {THEIRS, "kubernetes.io/pv-protection"})
    await ns.patch(made, status={"phase": "Bound"})
    await ns.delete(made)
    await stays(finalizers(ns, made), {THEIRS, "kubernetes.io/pv-protection"})
    await ns.patch(made, status={"phase": "Released"})
    await becomes(finalizers(ns, made), {THEIRS})
    await ns.patch(made, metadata={"finalizers": None})


async def test_a_claim_is_kept_while_a_pod_with_a_node_names_it(ns):
    claims = [await ns.create(volume_claim(n)) for n in ("used", "ended", "waiting", "free")]
    await ns.patch(claims[0], metadata={"finalizers": None})
    await becomes(finalizers(ns, claims[0]), {"kubernetes.io/pvc-protection"})
    user = await ns.create(idle_pod("a", volumes=mounting("used")))
    ended = await ns.create(idle_pod("b", volumes=mounting("ended")))
    await ns.patch(ended, status={"phase": "Succeeded"})
    await ns.create(idle_pod("c", placed=False, volumes=mounting("waiting")))
    for claim in claims:
        await ns.delete(claim)
    await becomes(names(ns, PersistentVolumeClaim), {"used", "ended"})
    await ns.delete(user)
    await ns.delete(ended)
    await becomes(names(ns, PersistentVolumeClaim), {"used"})
    await stays(names(ns, PersistentVolumeClaim), {"used"})
    await ns.delete(user, grace_period_seconds=0)
    await becomes(names(ns, PersistentVolumeClaim), set())


async def test_an_attributes_class_is_kept_while_anything_refers_to_it(ns):
    classes = {}
    for role in "volume", "claim", "current", "target", "free":
        manifest = {
            "metadata": {"name": f"{ns.name}-{role}"},
            "driverName": "d",
            "parameters": {"a": "b"},
        }
        classes[role] = (await ns.client.create(VolumeAttributesClass.from_dict(manifest))).name
    used = await ns.client.create(volume(ns.name, volumeAttributesClassName=classes["volume"]))
    claim = await ns.create(volume_claim("c", volumeAttributesClassName=classes["claim"]))
    change = {"targetVolumeAttributesClassName": classes["target"], "status": "Pending"}
    status = {"currentVolumeAttributesClassName": classes["current"], "modifyVolumeStatus": change}
    await ns.patch(claim, status=status)
    # The Go binary goes by its caches.
    await stays(left := names(ns, VolumeAttributesClass), set(classes.values()))
    for name in classes.values():
        await ns.client.delete(VolumeAttributesClass, name)
    del classes["free"]
    await becomes(left, set(classes.values()))
    await ns.patch(claim, status={"modifyVolumeStatus": None})
    await ns.delete(used)
    await becomes(left, {classes["claim"], classes["current"]})
    await ns.delete(claim)
    await becomes(left, set())


async def test_an_ephemeral_volume_gets_its_claim_and_never_anothers(ns):
    await ns.create(volume_claim("thief-data"))
    thief = await ns.create(idle_pod("thief", volumes=ephemeral("data")))
    volumes = ephemeral("data", labels={"a": "b"}, annotations={"c": "d"})
    user = await ns.create(idle_pod("user", placed=False, volumes=volumes))
    (made,) = await eventually(lambda: ns.children(user, PersistentVolumeClaim))
    assert (made.name, made.metadata.owner_references) == ("user-data", (owner_reference(user),))
    assert (made.metadata.labels, made.metadata.annotations) == ({"a": "b"}, {"c": "d"})
    assert made.spec.to_dict() == {**CLAIM_SPEC, "volumeMode": "Filesystem"}
    await ns.delete(made)
    (again,) = await eventually(lambda: ns.children(user, PersistentVolumeClaim))
    assert again.uid != made.uid

    why = f"PVC {ns.name}/thief-data was not created for pod {ns.name}/thief (pod is not owner)"
    refusal = "ephemeral_volume", "Warning", "FailedBinding", f"ephemeral volume data: {why}"
    await becomes(lambda: ns.events(thief), {refusal})
    await ns.delete(volume_claim("thief-data"))
    (own,) = await eventually(lambda: ns.children(thief, PersistentVolumeClaim))

    # Once its pod has stopped, the claim does not wait for the pod's object to go.
    await ns.patch(thief, metadata={"finalizers": [THEIRS]})
    await ns.delete(own)
    await stays(names(ns, PersistentVolumeClaim), {"user-data", "thief-data"})
    await ns.delete(thief, grace_period_seconds=0)
    await becomes(names(ns, PersistentVolumeClaim), {"user-data"})
    await ns.patch(thief, metadata={"finalizers": None})


async def test_a_pod_gets_a_claim_from_its_template_until_it_is_done(ns):
    entries = [{"name": name, "resourceClaimTemplateName": "t"} for name in ("one", "e" * 40)]
    user = await ns.create(idle_pod("p" * 40, placed=False, resourceClaims=entries))
    missing = 'resource claim template "t": resourceclaimtemplate.resource.k8s.io "t" not found'
    complaint = "Warning", "FailedResourceClaimCreation", f"PodResourceClaim one: {missing}"
    await becomes(lambda: ns.events(user), {("resource_claim", *complaint)})
    spec = {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": DEVICES}
    await ns.create(ResourceClaimTemplate.from_dict({"metadata": {"name": "t"}, "spec": spec}))

    async def named():
        statuses = (await ns.get(user)).status.resource_claim_statuses
        found = {each.name: each.resource_claim_name for each in statuses}
        assert (len(found), set(found.values())) == (2, await names(ns, ResourceClaim)())
        return found

    found = await eventually(named)
    assert re.fullmatch(r"p{40}-one-\w{5}", found["one"])
    assert re.fullmatch(r"p{27}-e{27}\w{5}", found["e" * 40])
    claim = await ns.get(device_claim(found["one"]))
    assert (claim.metadata.labels, claim.owner_refs) == ({"a": "b"}, (owner_reference(user),))
    assert claim.metadata.annotations == {"c": "d", "resource.kubernetes.io/pod-claim-name": "one"}
    assert ("ResourceClaimController", "Apply", "status") in await ns.field_managers(user)
    await ns.patch(user, status={"phase": "Failed"})
    await becomes(names(ns, ResourceClaim), set())


async def test_a_shared_claim_is_reserved_for_running_pods_and_freed_after_the_last(ns):
    shared, foreign = device_claim("shared", SCHEDULERS, THEIRS), device_claim("foreign")
    entries = [{"name": claim.name, "resourceClaimName": claim.name} for claim in (shared, foreign)]
    stale = {"resource": "pods", "name": "a", "uid": "an-earlier-pod"}
    for claim in shared, foreign:
        await ns.create(claim)
        await ns.patch(claim, status={"allocation": ALLOCATION})
    await ns.patch(foreign, status={"reservedFor": [stale]})
    a, b = [await ns.create(idle_pod(name, resourceClaims=entries)) for name in "ab"]
    await ns.create(idle_pod("unplaced", placed=False, resourceClaims=entries))

    async def state(claim):
        found = await ns.get(claim)
        consumers = sorted(
            (each.to_dict() for each in found.status.reserved_for), key=lambda c: c["name"]
        )
        return consumers, bool(found.status.allocation), found.metadata.finalizers

    await becomes(lambda: state(shared), ([consumer(a), consumer(b)], True, (SCHEDULERS, THEIRS)))
    await becomes(lambda: state(foreign), ([consumer(a), consumer(b)], True, ()))
    await ns.patch(a, status={"phase": "Succeeded"})
    await ns.delete(b)
    await becomes(lambda: state(foreign), ([consumer(b)], True, ()))
    await becomes(lambda: state(shared), ([consumer(b)], True, (SCHEDULERS, THEIRS)))
    await ns.delete(b, grace_period_seconds=0)
    await becomes(lambda: state(shared), ([], False, (THEIRS,)))
    await becomes(lambda: state(foreign), ([], True, ()))


async def test_an_allocated_claim_that_no_one_has_reserved_can_be_deleted(ns):
    claim = await ns.create(device_claim("c", SCHEDULERS))
    allocated = await ns.patch(claim, status={"allocation": ALLOCATION})
    await stays(lambda: ns.get(claim), allocated)
    await ns.delete(claim)
    await becomes(names(ns, ResourceClaim), set())
