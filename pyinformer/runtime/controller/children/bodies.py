"""Putting a body into the form in which an apply of it converges.

The server copies a few fields of built-in kinds into others, and those copies belong to no field
manager, so they would stay when the original is dropped. A few other fields it lets only grow.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from pyinformer.api import Quantity, Resource
from pyinformer.api.internal import kept_managed_fields, raw_members
from pyinformer.runtime.controller.children.managed_fields import Path, entries_of

T = TypeVar("T", bound=Resource)

_TEMPLATE = "spec", "template", "spec"
_POD_SPECS = {
    ("", "Pod"): ("spec",),
    ("", "PodTemplate"): ("template", "spec"),
    ("", "ReplicationController"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    **{("apps", k): _TEMPLATE for k in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")},
}
_SIZE = "spec", "resources", "requests", "storage"


def _at(obj: Resource, names: Iterable[str]) -> Any:
    value: Any = obj.to_dict()
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _with(obj: T, names: tuple[str, ...], value: Any) -> T:
    for name in reversed(names):
        value = {name: value}
    return obj.merge(value)


def _secret(obj: T, stored: Resource | None, field_manager: str) -> T:
    """`stringData` is written into `data`."""
    if "stringData" not in raw_members(obj):
        return obj
    texts = _at(obj, ["stringData"]) or {}
    if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
        return obj  # The server names the mistake.
    data = {key: b64encode(text.encode()).decode() for key, text in texts.items()}
    return obj.merge({"stringData": None, **({"data": data} if data else {})})


def _cluster_role(obj: T, stored: Resource | None, field_manager: str) -> T:
    """The rules of an aggregated role are the aggregation controller's to write."""
    body = obj.to_dict()
    is_gathered = body.get("aggregationRule") and not body.get("rules")
    return obj.merge({"rules": None}) if is_gathered else obj


def _claim(obj: T, stored: Resource | None, field_manager: str) -> T:
    """A volume that someone else has expanded cannot shrink again."""
    if stored is None:
        return obj
    size = tuple(f"f:{name}" for name in _SIZE)
    if not any(e.manager != field_manager and size in e.paths for e in entries_of(stored)):
        return obj
    with suppress(TypeError, ValueError):  # The server names the mistake.
        if Quantity(present := _at(stored, _SIZE)) > Quantity(_at(obj, _SIZE)):
            return _with(obj, _SIZE, present)
    return obj


def _pod(obj: T, stored: Resource | None, field_manager: str) -> T:
    """Admission adds tolerations to a new pod, and none can be taken off again."""
    names = "spec", "tolerations"
    if stored is None or not isinstance(ours := _at(obj, names), list):
        return obj
    present = _at(stored, names) or []
    return _with(obj, names, [*ours, *(each for each in present if each not in ours)])


_ADJUSTMENTS: dict[tuple[str, str], Callable[[Any, Resource | None, str], Any]] = {
    ("", "Secret"): _secret,
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): _pod,
    ("rbac.authorization.k8s.io", "ClusterRole"): _cluster_role,
}


def in_stored_form(obj: T, stored: Resource | None, field_manager: str) -> T:
    """`stored` is the object as it is known to be, if it exists."""
    kind = obj.resource_type.group, obj.resource_type.kind
    if (adjust := _ADJUSTMENTS.get(kind)) is not None:
        obj = adjust(obj, stored, field_manager)
    if (pod_spec := _POD_SPECS.get(kind)) and b'"serviceAccountName"' in obj.to_json():
        # The deprecated `serviceAccount` is filled in from this field, and this field from it.
        account = _at(obj, [*pod_spec, "serviceAccountName"])
        if account and not _at(obj, [*pod_spec, "serviceAccount"]):
            obj = _with(obj, (*pod_spec, "serviceAccount"), account)
    return obj


def may_have_unowned_copies(stored: Resource) -> bool:
    """A quick test of whether `with_copies` could change an entry of the object."""
    kept = kept_managed_fields(stored)
    if b'"f:serviceAccountName"' in kept and b'"f:serviceAccount"' not in kept:
        return True
    return b'"f:stringData"' in kept


def with_copies(obj: Resource, paths: set[Path]) -> set[Path]:
    """The fields that an apply of `paths` would have set, had it gone through `in_stored_form`."""
    kind = obj.resource_type.group, obj.resource_type.kind
    if kind == ("", "Secret"):
        return {("f:data", *path[1:]) if path[0] == "f:stringData" else path for path in paths}
    pod_spec = tuple(f"f:{name}" for name in _POD_SPECS.get(kind, ()))
    if pod_spec and (*pod_spec, "f:serviceAccountName") in paths:
        return paths | {(*pod_spec, "f:serviceAccount")}
    return paths
