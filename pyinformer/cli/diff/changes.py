"""The difference between two states of an object, with its secret values hidden."""

import difflib
from functools import cache
from typing import Any, cast

import yaml

from pyinformer.api import Model, ResourceType
from pyinformer.api.codec import Codec
from pyinformer.api.internal import fields_of
from pyinformer.api.known_kinds import built_in_class, custom_classes
from pyinformer.cli.diff.findings import Action, Change
from pyinformer.cli.withheld_writes import differing_fields

Json = dict[str, Any]

_OF_THE_SERVER = "creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"
# kubectl and kopf keep a copy of the object in an annotation whose name ends like this.
_COPIES = "/last-applied-configuration", "/last-handled-configuration"
_ROLLING = ("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")
_HIDDEN = "***"


def change_between(kind: ResourceType, before: Json | None, after: Json | None) -> Change | None:
    """Returns None if the two are the same. An absent object is None."""
    old, new = _content(before), _content(after)
    if old == new:
        return None
    action: Action = "create" if old is None else "delete" if new is None else "change"
    metadata = (after or before or {})["metadata"]
    name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
    change = Change(action, kind.api_version, kind.kind, metadata.get("namespace", ""), name)
    cls = _class_of(kind) if has_secrets(kind) else None
    shown = _hiding(old, new, cls, "before"), _hiding(new, old, cls, "after")
    change.diff = list(difflib.unified_diff(_as_lines(shown[0]), _as_lines(shown[1]), lineterm=""))[
        2:
    ]
    if old is not None and new is not None:
        change.fields = list(differing_fields(*shown, whole=True))
        change.restarts_pods = _restarts_pods(kind, old, new)
    return change


@cache
def _class_of(kind: ResourceType) -> type[Model] | None:
    stated = kind.api_version, kind.kind
    return built_in_class(*stated) or custom_classes().get(stated)


@cache
def has_secrets(kind: ResourceType) -> bool:
    seen, waiting = set(), [_class_of(kind)]
    while waiting:
        if (each := waiting.pop()) is not None and each not in seen:
            seen.add(each)
            for field in fields_of(each).values():
                if field.secret:
                    return True
                codec = field.codec
                while codec.element is not None:
                    codec = codec.element
                waiting.append(cast(type[Model] | None, codec.model))
    return False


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


def _part(value: Any, name: str | int) -> Any:
    if isinstance(value, list) and isinstance(name, int):
        return value[name] if name < len(value) else None
    return value.get(name) if isinstance(value, dict) else None


def _hidden(value: Any, other: Any, side: str) -> Any:
    """A map keeps its keys. A value tells only whether it differs from the other side's."""
    if isinstance(value, dict):
        return {key: _hidden(each, _part(other, key), side) for key, each in value.items()}
    return _HIDDEN if other in (value, None) else f"{_HIDDEN} ({side})"


def _hiding(
    obj: Json | None, other: Json | None, cls: type[Model] | None, side: str
) -> Json | None:
    if obj is None:
        return None
    shown: Json = dict(_in_model(obj, other, cls, side))
    if annotations := obj["metadata"].get("annotations"):
        theirs = _part(_part(other, "metadata"), "annotations")
        shown["metadata"] = obj["metadata"] | {
            "annotations": {
                name: _hidden(text, _part(theirs, name), side) if name.endswith(_COPIES) else text
                for name, text in annotations.items()
            }
        }
    return shown


def _in_model(value: Any, other: Any, cls: type[Model] | None, side: str) -> Any:
    if cls is None or not isinstance(value, dict):
        return value
    shown = dict(value)
    for field in fields_of(cls).values():
        if (name := field.wire) in value:
            pair = value[name], _part(other, name)
            shown[name] = _hidden(*pair, side) if field.secret else _in(*pair, field.codec, side)
    return shown


def _in(value: Any, other: Any, codec: Codec, side: str) -> Any:
    if (element := codec.element) is None:
        return _in_model(value, other, cast(type[Model] | None, codec.model), side)
    if isinstance(value, list):
        return [_in(each, _part(other, at), element, side) for at, each in enumerate(value)]
    if isinstance(value, dict):
        return {key: _in(each, _part(other, key), element, side) for key, each in value.items()}
    return value


class _Dumper(yaml.CSafeDumper):
    """It writes a text of several lines as such, so that the diff shows the line that changes."""

    def text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.text)


def _as_lines(obj: Json | None) -> list[str]:
    if obj is None:
        return []
    return yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=2**30).split("\n")[:-1]
