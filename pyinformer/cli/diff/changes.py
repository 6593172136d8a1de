"""The difference between two states of an object, with its secret values hidden."""

import json
from typing import NamedTuple

from pyinformer.api import ResourceType
from pyinformer.cli.diff.findings import Action, Change
from pyinformer.cli.diff.lines import diff_lines
from pyinformer.cli.diff.secret_fields import Json, hiding
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.runtime.controller.children.differences import differing_fields

_OF_THE_SERVER = "creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"
_ROLLING = ("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")
_WITH_PODS = (
    *_ROLLING,
    ("", "Pod"),
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    ("batch", "Job"),
)


class Draft(NamedTuple):
    """A change without its diff, which must wait until all secret values are known."""

    change: Change
    states: str = "[null, null]"
    """These are the old and the new object. JSON takes a fraction of the memory of dicts."""

    def finished(self, secrets: SecretValues) -> Change:
        old, new = json.loads(self.states)
        self.change.diff = diff_lines(old, new, secrets)
        self.change.fields = list(map(secrets.without, self.change.fields))
        return self.change


def change_between(kind: ResourceType, before: Json | None, after: Json | None) -> Draft | None:
    """Returns None if the two are the same. An absent object is None."""
    old, new = _content(before), _content(after)
    if old == new:
        return None
    action: Action = "create" if old is None else "delete" if new is None else "change"
    change = _named(action, kind, after or before or {})
    shown = hiding(kind, old, new, "before"), hiding(kind, new, old, "after")
    if old is not None and new is not None:
        change.fields = list(differing_fields(*shown, whole=True))
        change.restarts_pods = _restarts_pods(kind, old, new)
    return Draft(change, json.dumps(shown))


def replacement(kind: ResourceType, before: Json, after: Json) -> Draft:
    """A deletion, and the creation of a namesake. Only the old object has had a status reported."""
    old, new = ({k: v for k, v in each.items() if k != "status"} for each in (before, after))
    draft = change_between(kind, old, new) or Draft(_named("replace", kind, before))
    draft.change.action = "replace"
    has_pods = (kind.group, kind.kind) in _WITH_PODS
    draft.change.restarts_pods = has_pods and old["spec"].get("replicas") != 0
    return draft


def _named(action: Action, kind: ResourceType, obj: Json) -> Change:
    metadata = obj["metadata"]
    name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
    return Change(action, kind.api_version, kind.kind, metadata.get("namespace", ""), name)


def _content(obj: Json | None) -> Json | None:
    if obj is None:
        return None
    metadata = {k: v for k, v in obj["metadata"].items() if k not in _OF_THE_SERVER}
    members = {k: v for k, v in obj.items() if k not in ("apiVersion", "kind")}
    return {**members, "metadata": metadata}


def _restarts_pods(kind: ResourceType, old: Json, new: Json) -> bool:
    was, spec = old.get("spec", {}), new.get("spec", {})
    if (kind.group, kind.kind) == ("", "Pod"):
        return bool(
            [c["image"] for c in was["containers"]] != [c["image"] for c in spec["containers"]]
        )
    if (kind.group, kind.kind) not in _ROLLING or was.get("template") == spec.get("template"):
        return False
    is_manual = spec.get("paused") or spec.get("updateStrategy", {}).get("type") == "OnDelete"
    return not is_manual and 0 not in (was.get("replicas"), spec.get("replicas"))
