"""Writing Python source. Text from a CRD enters it only through `literal` and `docstring`."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent
from typing import Any

INDENT = "    "
_WIDTH = 100
_INNER_WIDTH = 72
"""An expression does not know how far it will be indented."""
_IMPORTS = (
    {
        "collections.abc": ["Mapping", "Sequence"],
        "datetime": ["datetime"],
        "typing": ["Annotated", "Any", "Literal"],
    },
    {
        "pyinformer": ["CustomResource", "Model"],
        "pyinformer.api": [
            *("EMPTY", "Column", "Quantity", "Rule", "ScalePaths", "Schema", "Unstructured"),
            "field",
        ],
        "pyinformer.api.meta.v1": ["Condition", "LabelSelector", "ObjectMeta"],
    },
)
BUILT_IN_MODULES = {
    f"{group}{version}": (f"pyinformer.api.{group}", version)
    for group, version in [
        *((group, "v1") for group in ("core", "meta", "apps", "batch", "networking", "policy")),
        *(("rbac", "v1"), ("autoscaling", "v2")),
    ]
}
"""The modules whose classes are reused, by the names that Go programs import them under."""
IMPORTED = {name for block in _IMPORTS for names in block.values() for name in names} | {
    *BUILT_IN_MODULES
}
"""Every name that a module may import."""


def _escaped(text: str) -> str:
    """Escapes backslashes and unprintable characters, such as a NUL or a bidirectional override."""
    if text.isprintable():
        return text.replace("\\", "\\\\")
    return "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in text)


def literal(value: str | float | bool) -> str:
    if not isinstance(value, str):
        return repr(value)
    return '"' + _escaped(value).replace('"', '\\"') + '"'


def bracketed(opening: str, items: Iterable[str], closing: str) -> str:
    """A call, a subscript or a display: on one line if that is short, or else one for each item."""
    items = list(items)
    flat = f"{opening}{', '.join(items)}{closing}"
    if len(flat) <= _INNER_WIDTH and "\n" not in flat:
        return flat
    return "\n".join([opening, *(indented(f"{item},") for item in items), closing])


def indented(text: str) -> str:
    return indent(text, INDENT)


def value(data: Any) -> str:
    """The expression for any JSON value. A long string is broken between its words."""
    if isinstance(data, dict):
        return bracketed("{", (f"{literal(key)}: {value(v)}" for key, v in data.items()), "}")
    if isinstance(data, list):
        return bracketed("[", map(value, data), "]")
    if not isinstance(data, str):
        return repr(data)
    pieces = re.findall(r".{1,64}\Z|.{1,64}\s|\S+\s?", data, re.DOTALL)
    if len(pieces) <= 1:
        return literal(data)
    return "\n".join(["(", *(INDENT + literal(piece) for piece in pieces), ")"])


def docstring(text: str | None, margin: str = INDENT) -> list[str]:
    """The lines of a docstring. An empty text gives no lines."""
    if not (text := (text or "").strip()):
        return []
    first, *rest = (_escaped(line.rstrip()).replace('"""', r"\"\"\"") for line in text.split("\n"))
    if not rest and not first.endswith('"'):
        return [f'{margin}"""{first}"""']
    return [f'{margin}"""{first}', *(line and margin + line for line in rest), f'{margin}"""']


def class_statement(name: str, arguments: Sequence[str], body: Sequence[str]) -> str:
    head = f"class {name}({', '.join(arguments)}):"
    if len(head) > _WIDTH and len(arguments) > 1:
        head = bracketed(f"class {name}(", arguments, "):")
    return "\n".join([head, *body]).rstrip() if body else f"{head} ..."


def module(summary: str, preamble: str, used: set[str], statements: Iterable[str]) -> str:
    """The module's source. `preamble` comes between its docstring and its imports."""
    parts = ["\n".join(docstring(summary, "")), preamble]
    for block in _IMPORTS:
        needed = {origin: [n for n in names if n in used] for origin, names in block.items()}
        if "pyinformer" in block:
            for alias in used & BUILT_IN_MODULES.keys():
                package, version = BUILT_IN_MODULES[alias]
                needed[package] = [f"{version} as {alias}"]
        lines = [f"from {where} import {', '.join(n)}" for where, n in sorted(needed.items()) if n]
        parts.append("\n".join(lines))
    return "\n\n\n".join(["\n\n".join(filter(None, parts)), *statements]) + "\n"
