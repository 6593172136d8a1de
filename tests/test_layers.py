"""No file reads another's private attributes or imports it in a cycle.

import-linter checks the order of the layers.
"""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SOURCES = [
    path for root in ("pyinformer", "controllers", "cmd") for path in (ROOT / root).rglob("*.py")
]
# The standard library documents these, in spite of their underscores, or has no other way.
STANDARD = {
    "_asdict",
    "_replace",
    "_current_frames",
    "_exit",
    "_sslobj",
    "_option_string_actions",
    "_ExtendAction",
}


# A model's public names are its fields, so all that `api/` shares of it has an underscore.
API = ROOT / "pyinformer/api"
MODELS = {API / name for name in ("model.py", "kinds.py", "custom.py", "dynamic.py")}


def may_use(path, owners):
    return path in owners or (path.parent == API and not MODELS.isdisjoint(owners))


def is_on_self(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def test_private_attributes_stay_with_their_owner():
    owners, uses = defaultdict(set), []
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    owners[name].add(path)
                case ast.AnnAssign(target=ast.Name(name)):
                    owners[name].add(path)
                case ast.Attribute(attr=name) if is_on_self(node):
                    owners[name].add(path)
                case ast.Attribute(attr=name) if name[0] == "_" and name[1] != "_":
                    uses.append((path, node.lineno, name))
    assert uses
    assert [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for path, line, name in uses
        if name not in STANDARD and not may_use(path, owners[name])
    ] == []


def test_no_import_cycle():
    """Imports within functions and for type checkers count too."""
    graph = grimp.build_graph("pyinformer", "kcm", "kcm_controllers", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # The sorter raises an error that names the cycle.
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("pyinformer.client.client") < order.index("pyinformer.runtime")
