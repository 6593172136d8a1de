"""Converting between any two versions of a kind, by way of its storage version.

Each step calls the function, and then:

1. leaves out what the function has made of absent fields;
2. restores what the object carries for the target version, where no edit has overtaken it;
3. converts the result back, and has it carry whatever that would lose.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.kinds import same_kind
from pyinformer.runtime.conversion import carrying
from pyinformer.runtime.conversion.absence import without_defaults
from pyinformer.runtime.conversion.carrying import WouldLoseData
from pyinformer.runtime.conversion.changes import Change, changes, undone
from pyinformer.runtime.conversion.direction import (
    Body,
    Direction,
    Object,
    body_of,
    most_of,
    with_body,
)
from pyinformer.runtime.conversion.values import MISSING, faults
from pyinformer.runtime.crds.constraints import with_defaults
from pyinformer.runtime.crds.versions import Kind, lacks_status_fields

log = logging.getLogger("pyinformer.webhook.convert")

Conversions = Mapping[tuple[Kind, Kind], Callable[[Any], Any]]
"""The function for each pair of a source class and a target class."""


class Converter:
    """`storage_versions` maps each version's class to the storage version's."""

    def __init__(self, functions: Conversions, storage_versions: Mapping[Kind, Kind]) -> None:
        self._storage_versions = storage_versions
        self._lacking_status = {
            version
            for version, stored in storage_versions.items()
            if lacks_status_fields(version, stored)
        }
        self.directions = {
            pair: Direction(*pair, functions.get(pair))
            for version, stored in storage_versions.items()
            for pair in ((version, stored), (stored, version))
        }

    def versions_of(self, kind: type[Resource]) -> list[Kind]:
        wanted = kind.resource_type
        return [each for each in self._storage_versions if same_kind(each.resource_type, wanted)]

    def class_for(self, api_version: str, kind: str) -> Kind:
        for each in self._storage_versions:
            if (each.resource_type.api_version, each.resource_type.kind) == (api_version, kind):
                return each
        raise LookupError(f"the manager has no class for {api_version} {kind}")

    def path(self, source: Kind, target: Kind) -> list[Kind]:
        """The classes that an object passes through, ending with `target`."""
        stops = dict.fromkeys([self._storage_versions[source], target])
        return [] if source is target else [each for each in stops if each is not source]

    def step(self, obj: Object, target: Kind, *, is_transient: bool = False) -> Object:
        """Converts to or from the storage version.

        A transient object is neither stored nor served in this form, and may be partial.
        """
        source = type(obj)
        there, back = self.directions[source, target], self.directions[target, source]
        if target is self._storage_versions[source]:
            return _to_storage(obj, there, back, source in self._lacking_status, is_transient)
        return _from_storage(obj, there, back, target in self._lacking_status, is_transient)


def _to_storage(
    obj: Object, there: Direction, back: Direction, in_status: bool, is_transient: bool
) -> Object:
    advice = f"write it as {there.target.resource_type.version}"
    if carrying.is_incomplete(obj, there.target):
        raise WouldLoseData(f"this version cannot carry all of its data; {advice}")
    obj, carried = carrying.unpacked(obj, there.target, in_status=in_status)
    result, is_whole = _completed(obj, _called(obj, there), carried, there, back, is_transient)
    if not is_whole:
        raise WouldLoseData(f"the edit conflicts with too much that this version lacks; {advice}")
    try:
        returned = back.convert(result, body_of(result))
    except Exception as error:
        # It may be stored in this version from before, and must then stay readable.
        log.warning("cannot convert the %s %s back: %s", type(obj).__name__, obj.key, error)
        return result
    lost = changes(back.kept(body_of(obj)), returned, there.source_schema)
    # A status that is yet to be written is nothing to store.
    held = [each for each in lost if each.was is not MISSING or each.path[0] != "status"]
    return carrying.packed_for_storage(result, held, there.source)


def _from_storage(
    obj: Object, there: Direction, back: Direction, in_status: bool, is_transient: bool
) -> Object:
    """Only the function itself can fail this, since one object must not fail a whole list."""
    obj, carried = carrying.unpacked(obj, there.target, in_status=False)
    result, lost = _called(obj, there), None
    try:
        result, is_whole = _completed(obj, result, carried, there, back, is_transient)
        if not is_transient:
            # The server fills these in only on a write, and would take the writer for their owner.
            result = with_body(result, with_defaults(body_of(result), there.target_schema))
        given = back.kept(body_of(obj))
        returned = without_defaults(result, back.call(result), back, there, is_transient=False)
        if is_whole and (is_transient or _adds_no_fault(given, returned, back, is_whole=True)):
            lost = list(changes(given, returned, there.source_schema, exact=True))
    except Exception as error:
        if is_transient:  # The server would take the fields that are not carried for removed.
            raise
        log.warning("cannot convert the %s %s back: %s", type(obj).__name__, obj.key, error)
    return carrying.packed_for_reading(result, lost, there.source, in_status=in_status)


def _called(obj: Object, there: Direction) -> Object:
    """A function may replace the annotations, but not what they carry for a third version."""
    return carrying.with_entries_of(obj, there.call(obj))


def _completed(
    obj: Object,
    converted: Object,
    carried: Sequence[Change],
    there: Direction,
    back: Direction,
    is_transient: bool,
) -> tuple[Object, bool]:
    """The second result is whether all that was carried could be considered."""
    body, is_whole = without_defaults(obj, converted, there, back, is_transient=is_transient), True
    if carried:
        body, is_whole = _restored(obj, converted, body, carried, there, back, is_transient)
    return with_body(converted, body), is_whole


def _adds_no_fault(body: Body, plain: Body, there: Direction, *, is_whole: bool) -> bool:
    found = set(faults(body, there.target_schema, is_whole=is_whole))
    return not found or found <= set(faults(plain, there.target_schema, is_whole=is_whole))


def _restored(
    obj: Object,
    converted: Object,
    plain: Body,
    carried: Sequence[Change],
    there: Direction,
    back: Direction,
    is_transient: bool,
) -> tuple[Body, bool]:
    """Anyone who may write the object may forge what it carries, and the server does not validate
    a converted object. So a change must fit the schema, and must not show in the source version."""
    given, expected = back.kept(body_of(obj)), None
    with suppress(Exception):
        expected = back.convert(converted, plain)

    def restore(groups: list[list[Change]]) -> Body:
        wanted = (change for group in groups for change in group)
        return there.kept(undone(plain, wanted, there.target_schema))

    def is_acceptable(groups: list[list[Change]]) -> bool:
        with suppress(Exception):
            if not _adds_no_fault(body := restore(groups), plain, there, is_whole=not is_transient):
                return False
            seen = back.convert(converted, body)
            shown = changes(seen, given, there.source_schema)
            paths = {
                each.path for each in shown if not is_transient or each.came_back is not MISSING
            }
            anyway = changes(seen, given if expected is None else expected, there.source_schema)
            return not paths or paths.isdisjoint(each.path for each in anyway)
        return False

    groups, is_whole = most_of(_grouped(carried), is_acceptable, len(obj.to_json()))
    return restore(groups), is_whole


def _grouped(carried: Sequence[Change]) -> list[list[Change]]:
    """A value that was lost whole is restored together with its parts."""
    groups: list[list[Change]] = []
    for change in sorted(carried, key=lambda each: each.path):
        if groups and change.path[: len(head := groups[-1][0].path)] == head:
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups
