"""Telling from the server's refusal which immutable fields a body would change."""

import re
from contextlib import suppress

from pyinformer.api import Resource
from pyinformer.client import Client, Forbidden, Invalid
from pyinformer.runtime.controller.children.differences import differing_fields
from pyinformer.runtime.controller.children.managed_fields import (
    entries_of,
    own_entry,
    read_with_managers,
)
from pyinformer.runtime.controller.children.ownership import kind_and_key

# The server has no reason code for this, so its wording must tell.
_IMMUTABLE = re.compile(
    r"immutable|(may|must|can) ?not (be )?(change|modif|updat)|updates to .{0,500} are forbidden"
    r"|may not add or remove|only be modified in tandem|equal to previous value"
    r"|only deletion is allowed|may not be set to 'None' for"
    r"|failed rule: (self ?== ?oldSelf|oldSelf ?== ?self)$",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_WORD = re.compile(r"[\w.\[\]*]+")
_INDEX = re.compile(r"\[[\d*]+\]")
_MAX_FIELDS = 10


class ImmutableChange(Invalid):
    """Unlike the server's text, `explanation` quotes no value."""

    explanation = ""


def _is_about_immutability(message: str) -> bool:
    return _IMMUTABLE.search(_QUOTED.sub("", message)) is not None


def immutable_fields(error: Invalid) -> list[str]:
    causes = error.status.details.causes if error.status.details else ()
    refused = (each for each in causes if _is_about_immutability(each.message))
    return list(dict.fromkeys(each.field or "a field" for each in refused))


def refuses_a_change(error: Invalid, body: Resource) -> bool:
    """A headless Service cannot get node ports, but nor can a new one that asks to be headless."""
    if "may not be set to 'None' for" in str(error):
        spec = body.to_dict().get("spec") or {}
        if "None" in (spec.get("clusterIP"), *(spec.get("clusterIPs") or ())):
            return False
    return bool(immutable_fields(error))


def refuses_only_changes(error: Invalid) -> bool:
    """Whether the server has found nothing else wrong with the body."""
    causes = error.status.details.causes if error.status.details else ()
    return all(_is_about_immutability(each.message) for each in causes)


def explained(error: Invalid, child: Resource, advice: str) -> ImmutableChange:
    """The advice comes first, since the server's text may be so long that a log cuts it."""
    fields = ", ".join(immutable_fields(error))
    text = f"{kind_and_key(child)} cannot be changed at {fields}; {advice}"
    refusal = ImmutableChange(error.status.replace(message=f"{text}. The server said: {error}"))
    refusal.explanation = text
    return refusal


async def with_exact_fields(
    client: Client, error: Invalid, body: Resource, field_manager: str
) -> Invalid:
    """For a StatefulSet, a Pod or a claim, the server blames all of `spec`."""
    details = error.status.details
    if details is None or "spec" not in immutable_fields(error):
        return error
    stored = None
    with suppress(Forbidden):  # An apply without an owner needs no right to read.
        stored = await read_with_managers(client, body)
    if stored is None:
        return error
    causes = []
    for cause in details.causes:
        is_vague = cause.field == "spec" and _is_about_immutability(cause.message)
        fields = _changed(stored, body, field_manager, cause.message) if is_vague else []
        causes += [cause.replace(field=f"spec.{each}") for each in fields] or [cause]
    return Invalid(error.status.replace(details=details.replace(causes=causes)))


def _changed(stored: Resource, body: Resource, field_manager: str, refusal: str) -> list[str]:
    """The first line of the refusal lists the paths that may change."""
    words = _WORD.findall(_INDEX.sub("", refusal.partition("\n")[0]))
    mutable = tuple(f"{word.removeprefix('spec.')}." for word in words)

    def is_fixed(path: str) -> bool:
        return not f"{_INDEX.sub('', path)}.".startswith(mutable)

    old, new = (each.to_dict().get("spec", {}) for each in (stored, body))
    if given := list(filter(is_fixed, differing_fields(old, new, whole=False))):
        return given[:_MAX_FIELDS]
    # The body sets nothing anew, so it must have left out something that it set before.
    ours = own_entry(entries_of(stored), field_manager, body).fields_v1.get("f:spec", {})
    names = (name.removeprefix("f:") for name in ours)
    return [name for name in names if old.get(name) != new.get(name) and is_fixed(name)]
