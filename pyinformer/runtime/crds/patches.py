"""The merge patches with which a class says what its annotations and options cannot."""

from typing import Any

from pyinformer.runtime.crds.constraints import PATCHES, Node


def merged(target: Node, patch: Node) -> Node:
    """Applies a JSON merge patch. What it adds is taken whole, since a default may hold a null."""
    result = dict(target)
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
            if name == "properties" and not result[name]:
                del result[name]
        else:
            result[name] = value
    return result


def patch_between(source: Node, target: Node) -> Node:
    """The patch with which `merged` makes `target` of `source`."""
    patch: dict[str, Any] = {}
    for name, value in target.items():
        if isinstance(value, dict) and isinstance(source.get(name), dict):
            if inner := patch_between(source[name], value):
                patch[name] = inner
        elif value != source.get(name):
            patch[name] = value
    for name in source:
        if name not in target:
            # Fields are removed by name, so that one which is added to the class later stays.
            patch[name] = dict.fromkeys(source[name]) if name == "properties" else None
    return patch


def with_patches_applied(node: Node) -> Node:
    """The finished schema. A value's own patch comes after those of the values in it."""
    node = dict(node)
    for part in node.keys() & {"items", "additionalProperties"}:
        node[part] = with_patches_applied(node[part])
    if members := node.get("properties"):
        node["properties"] = {name: with_patches_applied(each) for name, each in members.items()}
    for patch in node.pop(PATCHES, ()):
        node = merged(node, patch)
    return node
