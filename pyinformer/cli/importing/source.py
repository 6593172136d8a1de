"""Writing Python source. Text from a CRD enters it only through `literal` and `docstring`."""

from collections.abc import Iterable, Sequence

INDENT = "    "
_WIDTH = 100
_IMPORTS = (
    {
        "collections.abc": ["Mapping", "Sequence"],
        "datetime": ["datetime"],
        "typing": ["Annotated", "Any", "Literal"],
    },
    {
        "pyinformer": ["CustomResource", "Model"],
        "pyinformer.api": ["EMPTY", "Quantity", "Schema", "Unstructured", "field"],
        "pyinformer.api.meta.v1": ["Condition", "LabelSelector", "ObjectMeta"],
    },
)
IMPORTED = {name for block in _IMPORTS for names in block.values() for name in names}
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


def docstring(text: str | None, indent: str = INDENT) -> list[str]:
    """The lines of a docstring. An empty text gives no lines."""
    if not (text := (text or "").strip()):
        return []
    first, *rest = (_escaped(line.rstrip()).replace('"""', r"\"\"\"") for line in text.split("\n"))
    if not rest and not first.endswith('"'):
        return [f'{indent}"""{first}"""']
    return [f'{indent}"""{first}', *(line and indent + line for line in rest), f'{indent}"""']


def class_statement(name: str, arguments: Sequence[str], body: Sequence[str]) -> str:
    head = f"class {name}({', '.join(arguments)}):"
    if len(head) > _WIDTH and len(arguments) > 1:
        head = "\n".join([f"class {name}(", *(f"{INDENT}{each}," for each in arguments), "):"])
    return "\n".join([head, *body]).rstrip() if body else f"{head} ..."


def module(summary: str, used: set[str], classes: Iterable[str]) -> str:
    """The module's source. It opts out of formatters, whose line length is not known here."""
    parts = ["\n".join(docstring(summary, "")), "# fmt: off\n# ruff: noqa"]
    for block in _IMPORTS:
        needed = {origin: [n for n in names if n in used] for origin, names in block.items()}
        lines = [f"from {origin} import {', '.join(n)}" for origin, n in needed.items() if n]
        parts += ["\n".join(lines)] if lines else []
    return "\n\n\n".join(["\n\n".join(parts), *classes]) + "\n"
