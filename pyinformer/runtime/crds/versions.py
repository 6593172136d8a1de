"""One served version of a CRD: its schema, subresources and columns."""

import re
from copy import deepcopy
from typing import Any

from pyinformer.api import Column, CustomResource, ScalePaths
from pyinformer.api.internal import crd_options, fields_of
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.crds.constraints import KEEP_UNKNOWN, RULES, Node, checked_patch, type_of
from pyinformer.runtime.crds.errors import DefinitionError
from pyinformer.runtime.crds.patches import merged, with_patches_applied
from pyinformer.runtime.crds.schemas import schema_of

Kind = type[CustomResource[Any, Any]]

CARRIED_STATUS = "pyinformerConversion"

_AGE = Column("Age", ".metadata.creationTimestamp")
_STEP = re.compile(r"""\.((?:\\.|[^.\[\\])+)|\[(?:"[^"]*"|'[^']*'|[^\]"'])*\]""")


def add_missing_fields(node: Node, stored: Node) -> set[str]:
    """Gives `node` the members that only `stored` has, at any depth, and returns their names.

    They stay optional, and bring along the rules that mention them.
    """
    added: set[str] = set()
    if type_of(stored) == "free-form":
        members = (each for name, each in node.get("properties", {}).items() if name != "metadata")
        for inner in filter(None, [node.get("items"), node.get("additionalProperties"), *members]):
            added |= add_missing_fields(inner, stored)
    elif type_of(node) != type_of(stored):
        return added
    for part in "items", "additionalProperties":
        if part in node and part in stored:
            added |= add_missing_fields(node[part], stored[part])
    if type_of(node) != "object" or "additionalProperties" in node:
        return added
    for name, member in stored.get("properties", {}).items():
        if name in node.get("properties", ()):
            added |= add_missing_fields(node["properties"][name], member)
        elif KEEP_UNKNOWN not in node:
            node.setdefault("properties", {})[name] = deepcopy(member)
            added.add(name)
    if KEEP_UNKNOWN not in node and stored.keys() & {KEEP_UNKNOWN, "additionalProperties"}:
        node[KEEP_UNKNOWN] = True
        added.add("*")
    for rule in stored.get(RULES, ()):
        if added & {*re.findall(r"\w+", rule["rule"])} and rule not in node.get(RULES, ()):
            node.setdefault(RULES, []).append(rule)
    return added


def lacks_status_fields(kind: Kind, stored: Kind) -> bool:
    mine, theirs = (schema_of(each)["properties"].get("status") for each in (kind, stored))
    return theirs is not None and (mine is None or bool(add_missing_fields(mine, theirs)))


def add_carried_status(schema: Node) -> None:
    status = schema["properties"].setdefault("status", {"type": "object"})
    status.setdefault("properties", {})[CARRIED_STATUS] = {
        "description": "What only the storage version's status can hold. Leave it as it is.",
        "type": "object",
        "additionalProperties": {"type": "string"},
    }


def served_version(kind: Kind, schema: Node, *, storage: bool) -> Node:
    options, owner = crd_options(kind), kind.__name__
    version: Node = {"name": kind.resource_type.version, "served": options.served}
    version["storage"] = storage
    if options.deprecated:
        version["deprecated"] = True
    if options.deprecated and isinstance(options.deprecated, str):
        version["deprecationWarning"] = options.deprecated
    if columns := list(options.columns):
        # The server shows the age by itself only while there are no columns.
        if not any(column.name.lower() == "age" or column.path == _AGE.path for column in columns):
            columns.append(_AGE)
        whole = {"properties": schema["properties"] | {"metadata": schema_of(ObjectMeta)}}
        version["additionalPrinterColumns"] = [_column(column, whole, owner) for column in columns]
    if "status" in schema["properties"]:
        if type_of(schema["properties"]["status"]) == "free-form":
            schema["properties"]["status"]["type"] = "object"
        if options.status_subresource:
            version["subresources"] = {"status": {}}
    if options.scale:
        version.setdefault("subresources", {})["scale"] = _scale(options.scale, schema, owner)
    for section in ("spec", "status") if options.keep_unknown else ():
        if section in schema["properties"] and fields_of(kind)[section].annotation is Any:
            del schema["properties"][section]  # It is kept as any other unknown field is.
    version["schema"] = {"openAPIV3Schema": with_patches_applied(schema)}
    return merged(version, checked_patch(options.version_patch or {}, owner))


def _find(node: Node, path: str, user: str) -> Node:
    """The schema at a JSONPath. It is empty for a path inside a free-form value."""
    steps = list(_STEP.finditer(path))
    if not path.startswith(".") or "".join(step[0] for step in steps) != path:
        raise DefinitionError(user, f"{path!r} is not a path such as '.spec.replicas'")
    for step in steps:
        members, name = node.get("properties", {}), step[1]
        if name is None and step[0][1] in "'\"":
            name = step[0][2:-2]
        if name is None and "items" in node:
            node = node["items"]
        elif name in members:
            node = members[name]
        elif "additionalProperties" in node:
            node = node["additionalProperties"]
        elif KEEP_UNKNOWN in node:
            return {}
        else:
            known = f"; on the wire there are {', '.join(members)}" if members else ""
            raise DefinitionError(user, f"there is no {path[: step.end()]}{known}")
    return node


def _column(column: Column, schema: Node, owner: str) -> Node:
    node = _find(schema, column.path, f"{owner}, column {column.name!r}")
    found = "date" if node.get("format") == "date-time" else type_of(node)
    shown = found if found in ("date", "integer", "number", "boolean") else "string"
    entry: Node = {"name": column.name, "type": column.type or shown, "jsonPath": column.path}
    if column.description:
        entry["description"] = column.description
    return entry | {"priority": 1} if column.wide else entry


def _scale(paths: ScalePaths, schema: Node, owner: str) -> Node:
    user, scale = f"{owner}, scale", {}
    for member, path, sections, wanted in (
        ("specReplicasPath", paths.spec, (".spec.",), "integer"),
        ("statusReplicasPath", paths.status, (".status.",), "integer"),
        ("labelSelectorPath", paths.selector, (".spec.", ".status."), "string"),
    ):
        if path is None:
            continue
        if not path.startswith(sections) or "[" in path:
            under = " or ".join(section[:-1] for section in sections)
            raise DefinitionError(user, f"{path!r} must be under {under}, and in no list")
        if (found := type_of(_find(schema, path, user))) not in (wanted, "free-form"):
            raise DefinitionError(user, f"{path} must be of type {wanted}, not {found}")
        scale[member] = path
    return scale
