"""Building a CRD from the classes of its versions."""

import re
from collections.abc import Collection, Iterable, Sequence

from pyinformer.api import CustomResource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.internal import crd_options
from pyinformer.runtime.crds.constraints import KEEP_UNKNOWN, Node, checked_patch, type_of
from pyinformer.runtime.crds.errors import DefinitionError
from pyinformer.runtime.crds.naming import names
from pyinformer.runtime.crds.patches import merged
from pyinformer.runtime.crds.schemas import schema_of
from pyinformer.runtime.crds.versions import (
    Kind,
    add_carried_status,
    add_missing_fields,
    lacks_status_fields,
    served_version,
)

_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")


Directions = Collection[tuple[Kind, Kind]]
"""The source and the target of each conversion function."""


def definition(*versions: Kind) -> CustomResourceDefinition:
    """The CRD that serves these classes, each one a version of the same kind.

    Of several, one has `storage=True`. The conversion strategy is `None`: the server changes
    `apiVersion` and nothing else, so the stored version must hold every field of the others, and
    their schemas get the fields that only it has.
    Raises `DefinitionError`, which names the class or field at fault.
    """
    if not versions:
        raise TypeError("definition() needs at least one class")
    return _definition(list(dict.fromkeys(versions)), ())


def _definition(kinds: Sequence[Kind], directions: Directions) -> CustomResourceDefinition:
    named = _common_names(kinds)
    stored = _storage_version(kinds)
    schemas = {kind: schema_of(kind) for kind in kinds}
    converted = _converted(kinds, stored, directions)
    patch = _common_patch(kinds)
    if converted:  # Conversion functions take over from whatever converted before.
        patch.get("spec", {}).pop("conversion", None)
    # A class that states the conversion answers for its versions itself.
    is_stated = "conversion" in patch.get("spec", {})
    for kind in (each for each in kinds if each is not stored and not is_stated):
        if kind not in converted:
            check_storable(schemas[kind], schemas[stored], kind.__name__, stored.__name__)
        if not converted:  # No webhook carries them, so a write in this version would drop them.
            add_missing_fields(schemas[kind], schemas[stored])
        elif lacks_status_fields(kind, stored):
            add_carried_status(schemas[kind])
    served = [served_version(kind, schemas[kind], storage=kind is stored) for kind in kinds]
    # The webhook's address depends on the installation. The server refuses the CRD without it.
    webhook = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"]}}
    lists = {
        "shortNames": _common_list(kinds, "short_names"),
        "categories": _common_list(kinds, "categories"),
    }
    spec = {
        "group": named.group,
        "names": {
            "kind": named.kind,
            "listKind": f"{named.kind}List",
            "plural": named.plural,
            "singular": named.kind.lower(),
            **{member: values for member, values in lists.items() if values},
        },
        "scope": "Namespaced" if named.namespaced else "Cluster",
        "conversion": webhook if converted else {"strategy": "None"},
        "versions": sorted(served, key=lambda version: version["name"]),
    }
    metadata = {"name": f"{named.plural}.{named.group}"}
    return CustomResourceDefinition.from_dict(merged({"metadata": metadata, "spec": spec}, patch))


def _common_patch(kinds: Sequence[Kind]) -> Node:
    stated = [kind for kind in kinds if crd_options(kind).crd_patch is not None]
    if len(stated) > 1:
        raise DefinitionError(stated[1].__name__, f"{stated[0].__name__} has a crd_patch already")
    if not stated:
        return {}
    return checked_patch(crd_options(stated[0]).crd_patch, stated[0].__name__)


def _check_label(kind: Kind, option: str, value: str) -> None:
    if not _LABEL.fullmatch(value):
        rule = "up to 63 lower-case letters, digits and hyphens, starting with a letter"
        raise DefinitionError(kind.__name__, f"{option} {value!r} must be {rule}")


def _common_names(kinds: Sequence[Kind]) -> ResourceType:
    first, seen = names(kinds[0]), dict[str, Kind]()
    for kind in kinds:
        named, owner = names(kind), kind.__name__
        if not issubclass(kind, CustomResource):
            raise DefinitionError(owner, "only a subclass of CustomResource gives a CRD")
        if not _DOMAIN.fullmatch(named.group):
            problem = f"group {named.group!r} must be a domain with a dot, such as 'example.com'"
            raise DefinitionError(owner, problem)
        _check_label(kind, "kind", named.kind.lower())
        _check_label(kind, "version", named.version)
        _check_label(kind, "plural", named.plural or "")
        for option in "group", "kind", "plural", "namespaced":
            if (mine := getattr(named, option)) != (theirs := getattr(first, option)):
                other = f"{kinds[0].__name__} has {theirs!r}"
                raise DefinitionError(owner, f"has {option}={mine!r}, but {other}")
        if (twin := seen.setdefault(named.version, kind)) is not kind:
            raise DefinitionError(owner, f"{twin.__name__} is version {named.version} already")
    return first


def _common_list(kinds: Sequence[Kind], option: str) -> list[str]:
    """The value of a CRD-wide option. The versions that state it must agree."""
    stated = [(kind, values) for kind in kinds if (values := getattr(crd_options(kind), option))]
    for kind, values in stated:
        if isinstance(values, str):
            raise DefinitionError(kind.__name__, f"{option} is a list: write [{values!r}]")
        for value in values:
            _check_label(kind, option, value)
        first, expected = stated[0]
        if set(values) != set(expected):
            problem = f"has {option}={values!r}, but {first.__name__} has {expected!r}"
            raise DefinitionError(kind.__name__, problem)
    return list(stated[0][1]) if stated else []


def _storage_version(kinds: Sequence[Kind]) -> Kind:
    marked = [kind for kind in kinds if crd_options(kind).storage] or kinds
    if len(marked) > 1:
        among = ", ".join(f"{kind.__name__} ({kind.resource_type.version})" for kind in marked)
        raise DefinitionError(
            kinds[0].resource_type.kind, f"exactly one of {among} needs storage=True"
        )
    return marked[0]


def _converted(kinds: Sequence[Kind], stored: Kind, directions: Directions) -> set[Kind]:
    """The versions with conversion functions, which must go to the storage version and back."""
    converted = set()
    for source, target in (pair for pair in directions if pair[0] in kinds):
        if stored not in (source, target):
            problem = f"is converted to {target.__name__}, but one of the two must be the storage"
            raise DefinitionError(source.__name__, f"{problem} version {stored.__name__}")
        if (target, source) not in directions:
            back = f"@manager.conversion({target.__name__}, {source.__name__})"
            raise DefinitionError(source.__name__, f"is converted one way only; add {back}")
        converted.add(target if source is stored else source)
    return converted


def check_storable(node: Node, stored: Node | None, path: str, holder: str) -> None:
    """Refuse a field that the stored version would silently drop, or could not read."""
    reason = "and versions are not converted without @manager.conversion"
    if stored is None:
        raise DefinitionError(path, f"the storage version {holder} lacks this field, {reason}")
    # In a CRD that was not generated, `additionalProperties` may be a boolean.
    node, stored = (each if isinstance(each, dict) else {} for each in (node, stored))
    mine, theirs = type_of(node), type_of(stored)
    widened = {"int-or-string": ("integer", "string"), "number": ("integer",)}.get(theirs, ())
    if theirs == "free-form":
        return
    if mine != theirs and mine not in widened:
        problem = f"has type {mine}, but {theirs} in the storage version {holder}, {reason}"
        raise DefinitionError(path, problem)
    other = stored.get("additionalProperties", {} if KEEP_UNKNOWN in stored else None)
    for name, member in node.get("properties", {}).items():
        check_storable(
            member, stored.get("properties", {}).get(name, other), f"{path}.{name}", holder
        )
    if "items" in node:
        check_storable(node["items"], stored["items"], f"{path}[*]", holder)
    if "additionalProperties" in node or KEEP_UNKNOWN in node:
        check_storable(node.get("additionalProperties", {}), other, f"{path}[*]", holder)


def _by_kind(kinds: Iterable[Kind]) -> Iterable[list[Kind]]:
    """Classes of one group and kind are the versions of one CRD."""
    versions: dict[tuple[str, str], list[Kind]] = {}
    for kind in dict.fromkeys(kinds):
        named = names(kind)
        versions.setdefault((named.group, named.kind), []).append(kind)
    return versions.values()


def definitions(
    kinds: Iterable[Kind], directions: Directions = ()
) -> list[CustomResourceDefinition]:
    return [_definition(versions, directions) for versions in _by_kind(kinds)]


def storage_versions(kinds: Iterable[Kind], directions: Directions) -> dict[Kind, Kind]:
    """The storage version for each class. Raises `DefinitionError` if a conversion is missing."""
    found: dict[Kind, Kind] = {}
    for versions in _by_kind(kinds):
        _definition(versions, directions)
        found |= dict.fromkeys(versions, _storage_version(versions))
    return found
