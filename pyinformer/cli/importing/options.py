"""The `Schema`, `Rule` and class options that say what a part of a CRD says.

An option is written only where `definition` takes it. Whatever is left goes into a patch.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyinformer.api import Column, ScalePaths
from pyinformer.cli.importing.crds import Node
from pyinformer.cli.importing.source import bracketed, value
from pyinformer.runtime.crds.constraints import LIST_KEYS, LIST_TYPE, RULES

Json = dict[str, Any]

_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
_SCALARS = "string", "integer", "number", "boolean"
_RULE_KEYWORDS = {"messageExpression": "message_expression", "fieldPath": "field_path"}
_SCALE_KEYWORDS = {
    "specReplicasPath": "spec",
    "statusReplicasPath": "status",
    "labelSelectorPath": "selector",
}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def keywords(options: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value(each)}" for name, each in options.items() if each is not None]


def schema_options(node: Node, raw: Json) -> dict[str, Any]:
    """The arguments of `Schema` that limit this value."""
    options: dict[str, Any] = {}
    if node.type in ("integer", "number"):
        options["exclusive_minimum" if node.exclusive_minimum else "minimum"] = node.minimum
        options["exclusive_maximum" if node.exclusive_maximum else "maximum"] = node.maximum
    if size := _SIZES.get(node.type or ""):
        for end in "min", "max":
            options[f"{end}_length"] = raw.get(end + size)
    if node.type == "string":
        options["pattern"] = node.pattern
    implied = {"string": (None, "date-time", "byte"), "integer": ("int64",), "number": (None,)}
    if node.type in implied and node.format not in implied[node.type] and not node.int_or_string:
        options["format"] = node.format or ""
    return options | _merge_strategy(node, raw)


def _merge_strategy(node: Node, raw: Json) -> dict[str, Any]:
    strategy, item = raw.get(LIST_TYPE) or raw.get("x-kubernetes-map-type"), node.items or Node()
    if strategy == "atomic" and node.type in ("array", "object"):
        return {"atomic": True}
    if strategy == "set" and item.type in _SCALARS:
        return {"unique": True}
    keys, members = raw.get(LIST_KEYS), item.properties or {}
    if strategy == "map" and keys and all(members.get(k, Node()).type in _SCALARS for k in keys):
        return {"keys": keys}
    return {}


def rules(node: Node, raw: Json) -> list[str]:
    """The calls of `Rule`, unless one of the rules has a member that it lacks."""
    given = raw.get(RULES) or []
    if not (node.type or node.int_or_string) or any(
        rule.keys() - {"rule", "message", *_RULE_KEYWORDS} for rule in given
    ):
        return []
    return [
        bracketed(
            "Rule(",
            [value(rule[name]) for name in ("rule", "message") if name in rule]
            + keywords({keyword: rule.get(name) for name, keyword in _RULE_KEYWORDS.items()}),
            ")",
        )
        for rule in given
    ]


class ClassOption(NamedTuple):
    value: object
    source: str


def class_option(name: str, version: Json) -> ClassOption | None:
    """The option `columns` or `scale`, if the version has that."""
    return _columns(version) if name == "columns" else _scale(version)


def _columns(version: Json) -> ClassOption | None:
    given = version.get("additionalPrinterColumns") or []
    columns = [
        Column(
            each["name"],
            each["jsonPath"],
            type=each["type"],
            wide=bool(each.get("priority")),
            description=each.get("description"),
        )
        for each in (given[:-1] if given[1:] and given[-1] == _AGE else given)
    ]
    calls = []
    for each in columns:
        rest = {"type": each.type, "wide": each.wide or None, "description": each.description}
        calls.append(
            bracketed("Column(", [value(each.name), value(each.path), *keywords(rest)], ")")
        )
    return ClassOption(columns, bracketed("columns=[", calls, "]")) if columns else None


def _scale(version: Json) -> ClassOption | None:
    if not (given := (version.get("subresources") or {}).get("scale")):
        return None
    paths = {keyword: given.get(name) for name, keyword in _SCALE_KEYWORDS.items()}
    return ClassOption(ScalePaths(**paths), bracketed("scale=ScalePaths(", keywords(paths), ")"))
