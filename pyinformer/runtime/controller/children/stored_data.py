"""Telling whether data would be lost with a child, so that `recreate=True` must leave it."""

from pyinformer._async.pacing import Pacer
from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.runtime.controller.children.bodies import in_stored_form, with_copies
from pyinformer.runtime.controller.children.managed_fields import entries_of
from pyinformer.runtime.controller.children.work import Work

_HOLD_DATA = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
}


def _kind(obj: Resource) -> tuple[str, str]:
    return obj.resource_type.group, obj.resource_type.kind


def holds_data(obj: Resource) -> bool:
    if _kind(obj) == ("apps", "StatefulSet"):
        return bool(obj.to_dict().get("spec", {}).get("volumeClaimTemplates"))
    return _kind(obj) in _HOLD_DATA


def _keys(obj: Resource) -> set[str]:
    content = obj.to_dict()
    return {key for name in ("data", "binaryData") for key in content.get(name) or ()}


def holds_data_of_others(work: Work, stored: Resource, body: Resource) -> bool:
    """Such as a token that a controller has put into our Secret.

    A key may have no field manager, as when it was applied as `stringData`.
    """
    if _kind(stored) not in (("", "Secret"), ("", "ConfigMap")):
        return False
    field_managers, ours = work.applier.field_managers, set[str]()
    for entry in entries_of(stored):
        paths = with_copies(stored, entry.paths)
        keys = {path[1][2:] for path in paths if path[0] in ("f:data", "f:binaryData") and path[1:]}
        if field_managers.is_controllers(entry.manager):
            ours |= keys
        elif keys:
            return True
    return bool(_keys(stored) - ours - _keys(in_stored_form(body, None, field_managers.plain)))


def _is_scratch_volume(claim: Resource) -> bool:
    """An ephemeral volume's claim is named after its pod, and is meant to go with that."""
    pod = claim.controller_ref
    return pod is not None and pod.kind == "Pod" and claim.name.startswith(f"{pod.name}-")


async def dependent_with_data(work: Work, stored: Resource) -> Resource | None:
    """An object with data that the garbage collector would delete with `stored`.

    The lists are live, but only of what the manager caches, since its role allows no others.
    """
    places: dict[tuple[type[Resource], str | None], None] = {}
    for scope in (member.scope for member in work.services.cluster.members()):
        of, namespace = scope.kind.resource_type, stored.namespace or scope.namespace or None
        if scope.namespace and scope.namespace != namespace:
            continue
        if (of.group, of.kind) == ("apps", "StatefulSet"):
            places[StatefulSet, namespace] = None
        elif (of.group, of.kind) in _HOLD_DATA:
            places[PartialObjectMetadata.of(of), namespace] = None
    for kind, namespace in places:
        async for each in Pacer().each(await work.client.list(kind, namespace=namespace)):
            is_dependent = any(reference.uid == stored.uid for reference in each.owner_refs)
            if is_dependent and holds_data(each) and not _is_scratch_volume(each):
                return each
    return None
