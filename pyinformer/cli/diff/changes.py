"""The difference between two states of an object, with its secret values hidden."""

import difflib

import yaml

from pyinformer.api import ResourceType
from pyinformer.cli.diff.findings import Action, Change
from pyinformer.cli.diff.secret_values import Json, hiding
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


def change_between(kind: ResourceType, before: Json | None, after: Json | None) -> Change | None:
    """Returns None if the two are the same. An absent object is None."""
    old, new = _content(before), _content(after)
    if old == new:
        return None
    action: Action = "create" if old is None else "delete" if new is None else "change"
    change = _named(action, kind, after or before or {})
    shown = hiding(kind, old, new, "before"), hiding(kind, new, old, "after")
    change.diff = list(difflib.unified_diff(_as_lines(shown[0]), _as_lines(shown[1]), lineterm=""))[
        2:
    ]
    if old is not None and new is not None:
        change.fields = list(differing_fields(*shown, whole=True))
        change.restarts_pods = _restarts_pods(kind, old, new)
    return change


def replacement(kind: ResourceType, before: Json, after: Json) -> Change:
    """A deletion, and the creation of a namesake. Only the old object has had a status reported."""
    old, new = ({k: v for k, v in each.items() if k != "status"} for each in (before, after))
    change = change_between(kind, old, new) or _named("replace", kind, before)
    change.action = "replace"
    has_pods = (kind.group, kind.kind) in _WITH_PODS
    change.restarts_pods = has_pods and old["spec"].get("replicas") != 0
    return change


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


class _Dumper(yaml.CSafeDumper):
    """It writes a text of several lines as such, so that the diff shows the line that changes."""

    def text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.text)


def _as_lines(obj: Json | None) -> list[str]:
    if obj is None:
        return []
    return yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=2**30).split("\n")[:-1]
