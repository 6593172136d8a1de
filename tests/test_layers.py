"""No layer reads the private attributes of another. import-linter checks the imports."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [
    path for root in ("pyinformer", "controllers", "cmd") for path in (ROOT / root).rglob("*.py")
]
# The standard library documents these, in spite of their underscores, or has no other way.
STANDARD = {"_asdict", "_replace", "_current_frames", "_exit", "_sslobj", "_option_string_actions"}


def owner_of(path):
    """The runtime is large, so there each file keeps its own. Elsewhere each layer does."""
    parts = path.relative_to(ROOT).parts
    return parts if "runtime" in parts else parts[:2]


def is_on_self(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def test_private_attributes_stay_with_their_owner():
    owners, uses = defaultdict(set), []
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    owners[name].add(owner_of(path))
                case ast.AnnAssign(target=ast.Name(name)):
                    owners[name].add(owner_of(path))
                case ast.Attribute(attr=name) if is_on_self(node):
                    owners[name].add(owner_of(path))
                case ast.Attribute(attr=name) if name[0] == "_" and name[1] != "_":
                    uses.append((path, node.lineno, name))
    assert uses
    assert [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for path, line, name in uses
        if name not in STANDARD and owner_of(path) not in owners[name]
    ] == []
