"""Recognising the schemas that were generated from Kubernetes' own types.

A class stands for a schema only if it has every field of it, with a type that says no less. The
class may have more fields, since the CRD may have been built against an older Kubernetes.
"""

import importlib
import re
import types
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pyinformer.api import Model, Quantity, Resource
from pyinformer.api.fields import snake_case
from pyinformer.api.internal import fields_of
from pyinformer.api.meta.v1 import Condition, LabelSelector, ObjectMeta
from pyinformer.cli.importing.crds import Node
from pyinformer.cli.importing.source import BUILT_IN_MODULES

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", datetime: "string"}
# `ctx.set_status` and `Selector` know these two, so they are used even in place of an enum.
_KNOWN_TO_THE_LIBRARY = Condition, LabelSelector
_ROLE = re.compile(r"(?<=.)(KeySelector|VolumeSource|Reference|Spec)$")
_UNMISTAKABLE = 12
"""A schema with this many values in the right places is no coincidence, whatever it is called."""
_COMPLETE_BELOW = 5
"""A smaller schema that lacks one of the class's fields is taken for a type of the CRD's own."""


class _Candidate(NamedTuple):
    name: str
    model: Any
    used_as: set[str]
    """The names of the built-in fields that hold it."""


@cache
def _members(model: Any) -> dict[str, Any]:
    members = {field.wire: _bare(field.annotation) for field in fields_of(model).values()}
    return members | {"apiVersion": str, "kind": str} if issubclass(model, Resource) else members


def _bare(annotation: Any) -> Any:
    """The annotation without `None` and without notes."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _bare(args[0])
    if origin in (Union, types.UnionType):
        options = [each for each in args if each is not type(None)]
        return _bare(options[0]) if len(options) == 1 else int | str
    return annotation


@cache
def _candidates() -> dict[str, list[_Candidate]]:
    """The classes that have a field of each name. An object of a whole kind is left out."""
    by_member, used_as = defaultdict(list), defaultdict[Any, set[str]](set)
    for alias, (package, version) in BUILT_IN_MODULES.items():
        module = importlib.import_module(f"{package}.{version}")
        for name, model in vars(module).items():
            if getattr(model, "__module__", None) != module.__name__:
                continue
            known = name if model in _KNOWN_TO_THE_LIBRARY else f"{alias}.{name}"
            for wire, annotation in _members(model).items():
                used_as[(get_args(annotation) or [annotation])[-1]].add(wire)
                if not issubclass(model, Resource):
                    by_member[wire].append(_Candidate(known, model, used_as[model]))
    return by_member


def _size(node: Node, annotation: Any, *, lenient: bool) -> int | None:
    """The number of values in the schema, or None if the annotation does not stand for it."""
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return None if node.properties else 1
    if node.preserve_unknown_fields or node.embedded_resource or node.format == "password":
        return None
    if node.enum and not lenient:
        return None
    if origin in (Sequence, Mapping):
        inner = node.items if origin is Sequence else node.additional_properties
        return _size(inner, _bare(args[-1]), lenient=lenient) if isinstance(inner, Node) else None
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return _size_of_object(node, annotation)
    if annotation in (Quantity, int | str):
        return 1 if node.int_or_string else None
    if annotation is bytes or node.format == "byte":
        return 1 if annotation is bytes and node.format == "byte" else None
    return 1 if node.type and node.type == _SCALARS.get(annotation) else None


def _size_of_object(node: Node, model: Any) -> int | None:
    theirs, members = _members(model), node.properties or {}
    if node.type != "object" or node.keeps_unknown or not members.keys() <= theirs.keys():
        return None
    # Generators leave out most or all of a template's metadata.
    if 2 * len(members) < len(theirs) and model is not ObjectMeta:
        return None
    total = 0
    for wire, member in members.items():
        size = _size(member, theirs[wire], lenient=model in _KNOWN_TO_THE_LIBRARY)
        if size is None:
            return None
        total += size
    return total


def _rank(candidate: _Candidate, node: Node, wire: str) -> tuple[int, float] | None:
    """How well the field's name and the schema's members suit the class, if they do at all."""
    count = len(node.properties or ())
    share = count / len(_members(candidate.model))
    if share < 2 / 3 or (size := _size_of_object(node, candidate.model)) is None:
        return None
    if candidate.model in _KNOWN_TO_THE_LIBRARY:
        return (3, share) if share == 1 else None
    named = _evidence(candidate, node, wire)
    is_unmistakable = size >= _UNMISTAKABLE and count > 1
    is_whole = share == 1 or size >= _COMPLETE_BELOW
    return (named, share) if is_unmistakable or (named and is_whole) else None


def _evidence(candidate: _Candidate, node: Node, wire: str) -> int:
    """Tells apart classes of one shape, such as `SecretKeySelector` and `ConfigMapKeySelector`."""
    if wire in candidate.used_as - {"spec", "status"}:
        return 2
    subject = _ROLE.sub("", candidate.model.__name__)
    members = (node.properties or {}).values()
    is_described = any(subject in (member.description or "") for member in members)
    return int(len(members) > 2 and (snake_case(subject) in snake_case(wire) or is_described))


def built_in_for(node: Node, wire: str) -> str | None:
    """The name, such as `corev1.Container`, of the class for the object in the field `wire`."""
    if not node.properties or node.embedded_resource:
        return None
    candidates = _candidates().get(next(iter(node.properties)), ())
    ranks = {each.name: rank for each in candidates if (rank := _rank(each, node, wire))}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None
