"""A kind's plural and scope, without asking a server."""

import re
from dataclasses import replace

from pyinformer.api import Resource, ResourceType
from pyinformer.api.known_kinds import built_in_class
from pyinformer.runtime.crds.errors import DefinitionError

_UNCOUNTABLE = "aircraft data equipment fish information money news series sheep species"
_WORDS = {
    **{word: word for word in _UNCOUNTABLE.split()},
    "alias": "aliases",
    "axis": "axes",
    "bus": "buses",
    "criterion": "criteria",
    "datum": "data",
    "foot": "feet",
    "man": "men",
    "mouse": "mice",
    "quiz": "quizzes",
}
# The first ending that matches decides.
_ENDINGS = (
    ("child", "children"),
    ("person", "people"),
    ("(?<=[^aeiou])y", "ies"),
    ("(?<=[lr])f|(?<=[eo]a)f|(?<=i)fe", "ves"),
    ("(?<=d)[ei]x|(?<=tr)ix|(?<=[rt]t)ex", "ices"),
    ("sis", "ses"),
    ("ss|tus|x|z|ch|sh", r"\g<0>es"),
    ("s", "s"),
    ("", "s"),
)


def _plural(word: str) -> str:
    if word in _WORDS:
        return _WORDS[word]
    attempts = (re.subn(f"(?:{old})$", new, word, count=1) for old, new in _ENDINGS)
    return next(plural for plural, matched in attempts if matched)


def _built_in(wanted: ResourceType) -> ResourceType | None:
    """The generated class's `resource_type`, or None if the kind is not built in."""
    found = built_in_class(wanted.api_version, wanted.kind)
    return None if found is None else found.resource_type


def names(kind: type[Resource]) -> ResourceType:
    """The `resource_type` of any kind, with `plural` and `namespaced` filled in.

    Unless the class states them or the kind is built in, the plural is the English plural of the
    kind in lower case, and the kind is namespaced.
    """
    if not isinstance(kind, type) or not hasattr(kind, "resource_type"):
        name = getattr(kind, "__name__", repr(kind))
        raise DefinitionError(name, "not a kind, which is a class with a group and a version")
    stated = kind.resource_type
    known = _built_in(stated) or stated
    namespaced = known.namespaced if stated.namespaced is None else stated.namespaced
    return replace(
        stated,
        plural=stated.plural or known.plural or _plural(stated.kind.lower()),
        namespaced=namespaced is not False,
    )


def is_plural_guessed(kind: type[Resource]) -> bool:
    return not kind.resource_type.plural and _built_in(kind.resource_type) is None


def foreign_names(kind: type[Resource]) -> ResourceType:
    """Like `names`, for a kind whose CRD someone else has written.

    Other projects use "prometheuses" for Prometheus. `names` does not, since that would rename
    CRDs that it has already generated.
    """
    named = names(kind)
    if is_plural_guessed(kind) and named.plural == named.kind.lower() and named.kind.endswith("us"):
        return replace(named, plural=f"{named.plural}es")
    return named
