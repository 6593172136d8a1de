"""Valid and distinct Python names for a CRD's kinds and fields."""

import builtins
import keyword
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

from pyinformer.api import CustomResource, Model
from pyinformer.api.fields import camel_case, snake_case
from pyinformer.cli.importing.source import IMPORTED

_MAX_LENGTH = 200
# In a class body, a field of one of these names would change the annotations that follow it.
_TYPES = {"bool", "bytes", "float", "int", "str"}
_RESERVED_ATTRIBUTES = {*keyword.kwlist, *IMPORTED, *_TYPES, *dir(Model), "mro", "self"}
_RESERVED_TOP_LEVEL_ATTRIBUTES = {*_RESERVED_ATTRIBUTES, *dir(CustomResource), "resource_type"}
_RESERVED_CLASS_NAMES = {*keyword.kwlist, *IMPORTED, *dir(builtins)}


def _words(text: str, recase: Callable[[str], str]) -> list[str]:
    """Splits the text into words of identifier characters, normalised as Python does."""
    text = unicodedata.normalize("NFKC", text[:_MAX_LENGTH])
    spaced = "".join(c if c != "_" and f"x{c}".isidentifier() else " " for c in text)
    return [recase(word) for word in spaced.split()]


def pascal_case(text: str) -> str:
    return "".join(_words(text, lambda word: word[0].upper() + word[1:]))


def constant_case(name: str) -> str:
    return f"{snake_case(name).upper()}_PATCH"


class Scope:
    """Hands out each name once: a reserved one gets an underscore, and a repeat gets a number."""

    def __init__(self, reserved: set[str] = _RESERVED_CLASS_NAMES, separator: str = "") -> None:
        self._reserved, self._separator = reserved, separator
        self._taken: set[str] = set()
        self._repeats = Counter[str]()

    def claim(self, wanted: str) -> str:
        wanted = unicodedata.normalize("NFKC", wanted[:_MAX_LENGTH])
        name = f"{wanted}_" if wanted in self._reserved else wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}{self._separator}{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name


def _attribute(wire: str) -> str:
    name = "_".join(_words(wire, snake_case))
    return name if name.isidentifier() else f"x_{name}".rstrip("_")


def attribute_names(wires: Iterable[str], *, top_level: bool) -> dict[str, str]:
    """Maps JSON names to attribute names. In a clash, the plain camelCase name wins."""
    scope = Scope(_RESERVED_TOP_LEVEL_ATTRIBUTES if top_level else _RESERVED_ATTRIBUTES, "_")
    wanted = {wire: _attribute(wire) for wire in wires}
    order = sorted(wanted, key=lambda wire: (camel_case(wanted[wire]) != wire, wire))
    return {wire: scope.claim(wanted[wire]) for wire in order}
