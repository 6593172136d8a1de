"""`ctx.apply` and `ctx.create_if_absent`."""

from contextlib import suppress
from typing import Generic, TypeVar, cast

from pyinformer.api import Resource, with_owner
from pyinformer.api.internal import kept_managed_fields, with_managed_fields_apart, with_metadata
from pyinformer.api.kinds import object_key
from pyinformer.client import AlreadyExists, Conflict, Invalid
from pyinformer.client.discovery import locate
from pyinformer.runtime.controller.children import immutable, leftovers, recreating
from pyinformer.runtime.controller.children.anywhere import ClaimAnywhere
from pyinformer.runtime.controller.children.bodies import in_stored_form
from pyinformer.runtime.controller.children.fights import rival_of
from pyinformer.runtime.controller.children.managed_fields import (
    Entry,
    described,
    read_with_managers,
    write_entries,
)
from pyinformer.runtime.controller.children.marks import without_mark
from pyinformer.runtime.controller.children.ownership import Claim, kind_and_key
from pyinformer.runtime.controller.children.stored_data import holds_data
from pyinformer.runtime.controller.children.take_over import taken_over
from pyinformer.runtime.controller.children.up_to_date import is_applied
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.errors import RetryAfter
from pyinformer.runtime.controller.write_log import Identity, as_class

T = TypeVar("T", bound=Resource)

_MAX_TRIES = 4


class Child(Generic[T]):
    """One object that a reconcile asks for. It has a `Claim` if it has a controller."""

    _identity: Identity
    _claim: Claim | None = None
    _field_manager: str
    _is_repeat = False
    """Whether the same body was applied last time, so that a difference is someone else's doing."""
    _is_live = False
    """Whether the stored object is read from the server, and not taken from a cache."""
    _refusal: Invalid | None = None
    """The server's refusal of the last try, if that may be over someone else's leftovers."""

    def __init__(
        self, reconcile: Progress, work: Work, obj: T, owner: Resource | None, adopt: bool
    ) -> None:
        if not obj.name:
            raise ValueError(f"{obj!r} needs a name, or there is no telling whether it exists")
        if adopt and owner is None and obj.controller_ref is None:
            raise ValueError("adopt=True needs an owner")
        self._obj = without_mark(obj)
        self._owner = owner
        self._adopt = adopt
        self._reconcile = reconcile
        self._work = work

    async def place(self) -> Identity:
        """Gives the body its namespace and its owner. This comes before any other method."""
        obj, owner, reconcile, work = self._obj, self._owner, self._reconcile, self._work
        home = "" if owner is None else owner.namespace
        kind, namespace = await locate(work.client.transport, type(obj), obj.namespace or home)
        if owner is not None and home not in ("", namespace):
            self._claim = claim = ClaimAnywhere(reconcile, work, obj, namespace, owner, self._adopt)
            self._obj = cast(T, claim.child)
        else:
            self._obj = obj = obj if owner is None else with_owner(obj, owner)
            if (reference := obj.controller_ref) is not None:
                self._claim = Claim(reconcile, work, obj, owner, self._adopt, reference)
        self._identity = kind.kind, kind.group, object_key(namespace, obj.name)
        return self._identity

    async def create_if_absent(self) -> T:
        obj, claim, work, identity = self._obj, self._claim, self._work, self._identity
        known = work.writes.find(type(obj), identity[2])
        work.wanted.setdefault(identity, None)
        stored = as_class(type(obj), known)
        is_other_class = known is not None and stored is None
        if is_other_class or (claim is not None and claim.needs_live_read(identity, known)):
            stored = await read_with_managers(work.client, obj)
        if stored is None and claim is not None:
            await claim.check(None)
            stored = await claim.create(obj)
        elif stored is None:
            with suppress(AlreadyExists):
                stored = await work.client.create(obj)
        else:
            stored = await self._claimed(stored)
        if stored is None:
            live = await work.client.get(
                type(obj), obj.name, namespace=obj.namespace, managed_fields=True
            )
            stored = await self._claimed(with_managed_fields_apart(live))
        work.writes.applied[identity] = work.writes.last_applied(identity) or (0, "")
        return stored

    async def _claimed(self, stored: T) -> T:
        if (claim := self._claim) is None or claim.controls(stored):
            return stored
        await claim.check(stored)
        adopted = await claim.adopt(stored)
        claim.report_adoption(stored)
        return adopted

    async def apply(self, field_manager: str, recreate: bool = False) -> T:
        if recreate:
            if self._claim is None:
                raise ValueError("recreate=True needs an owner, or it could delete anyone's object")
            self._obj = recreating.with_digest(self._obj)
        obj, work, identity = self._obj, self._work, self._identity
        known = work.writes.find(type(obj), identity[2])
        if self._claim is not None:  # A child that is asked for in two ways must not move about.
            field_manager = work.wanted.get(identity) or field_manager
        work.wanted[identity] = field_manager if self._claim else None
        digest, last = hash((field_manager, obj.to_json())), work.writes.last_applied(identity)
        result = as_class(type(obj), known)
        if result is None or last != (digest, result.resource_version):
            if last is not None:
                work.writes.applied[identity] = last
            self._field_manager = field_manager
            self._is_repeat = last is not None and last[0] == digest
            try:
                result = await self._converge(known, last[1] if last else None)
            except Invalid as error:
                if not immutable.refuses_a_change(error, obj):
                    raise
                result = await self._replace(
                    error, recreate, last is not None and last[0] == digest
                )
            if result is None:
                return self._leave_for_now(known)
        work.writes.applied[identity] = digest, result.resource_version
        return result

    async def _replace(self, error: Invalid, recreate: bool, was_applied: bool) -> T:
        """Follows the refusal of a change to an immutable field."""
        obj, claim, field_manager = self._obj, self._claim, self._field_manager
        error = await immutable.with_exact_fields(self._work.client, error, obj, field_manager)
        if holds_data(obj):
            advice = "it holds data, so not even recreate=True replaces it"
        elif claim is None or not recreate:
            advice = "to have it deleted and made again, pass recreate=True and an owner"
        elif was_applied:
            advice = recreating.SAME_BODY
        else:
            await recreating.make_way(self._reconcile, self._work, claim, obj, error)
            await claim.check(None)
            body = in_stored_form(obj, None, field_manager)
            return await self._send(body, None, None, is_last_try=False)
        raise immutable.explained(error, obj, advice) from None

    async def _converge(self, stored: Resource | None, last_version: str | None) -> T | None:
        """Checks and sends, until the server accepts. Returns None if a fight calls for a pause."""
        obj, claim, applier = self._obj, self._claim, self._work.applier
        self._is_live = claim is not None and (
            claim.needs_live_read(self._identity, stored)
            or (stored is not None and not kept_managed_fields(stored))
        )
        for tries_left in reversed(range(_MAX_TRIES)):
            if self._is_live:
                stored = await read_with_managers(self._work.client, obj)
            if claim is not None:
                await claim.check(stored)
            body = in_stored_form(obj, stored, self._field_manager)
            is_sibling = applier.field_managers.is_controllers
            entries = (
                taken_over(body, stored, self._field_manager, is_sibling, claim) if stored else None
            )
            if not entries and (same := self._if_unchanged(body, stored, last_version)):
                return same
            self._is_repeat &= stored is not None or claim is not None
            if self._is_repeat and applier.fights.delay(self._identity) > 0:
                return None
            try:
                return await self._send(body, stored, entries, is_last_try=not tries_left)
            except (Conflict, Invalid) as error:
                if not (tries_left and self._may_try_again(error, stored)):
                    raise
                self._is_live = True
        raise AssertionError("the last try returns or raises")

    def _if_unchanged(self, body: T, stored: Resource | None, last_version: str | None) -> T | None:
        """`stored`, if it shows that applying `body` would change nothing."""
        same = as_class(type(body), stored)
        # A write that failed may have been carried out, and the cache would not show it yet.
        if same is None or (self._work.writes.has_failed_write and not self._is_live):
            return None
        if same.resource_version == last_version:
            return same if self._is_repeat else None
        return same if is_applied(body, same, self._field_manager) else None

    async def _send(
        self, body: T, stored: Resource | None, entries: list[Entry] | None, is_last_try: bool
    ) -> T:
        """`entries` are the `managedFields` that take the object over from a predecessor."""
        work, claim, base = self._work, self._claim, stored
        if stored is not None and entries:
            base = await write_entries(work.client, stored, entries)
        elif stored is not None and self._refusal is not None:
            base = await self._claim_leftovers(body, stored, self._refusal)
        guard = {} if claim is None else await claim.precondition(base, is_last_try)
        if self._obj.resource_version:
            guard.pop("resourceVersion", None)
        sent = with_metadata(body, guard) if guard else body
        result = await work.client.apply(sent, field_manager=self._field_manager, force=True)
        if claim is not None:
            claim.report_adoption(stored)
        if self._is_repeat and work.applier.fights.note(self._identity, stored, result):
            if stored is None:
                what = "someone keeps deleting"
            else:
                what = f"{rival_of(body, stored, self._field_manager)} keeps changing"
            why = f"{what} {kind_and_key(result)}, so it is repaired less and less often"
            work.warn(self._reconcile.key, result, "ApplyUndone", why)
        return result

    def _may_try_again(self, error: Conflict | Invalid, stored: Resource | None) -> bool:
        if self._obj.resource_version:
            return False  # The precondition is the program's own.
        # The server takes another object's UID for an attempt to change that field.
        if isinstance(error, Conflict) or "metadata.uid" in str(error):
            return True
        is_new = stored is None and (self._is_live or self._claim is not None)
        if is_new or self._refusal is not None or not leftovers.may_be_over_leftovers(error):
            return False
        self._refusal = error
        return True

    async def _claim_leftovers(self, body: T, stored: Resource, refusal: Invalid) -> Resource:
        client, field_manager = self._work.client, self._field_manager
        found = await leftovers.find_leftovers(client, body, stored, field_manager, refusal)
        if not found:
            return stored  # It may have been mended meanwhile, so the apply gets one more try.
        entries = leftovers.claiming(found, body, stored, field_manager)
        claimed = await write_entries(client, stored, entries)
        names = ", ".join(sorted(map(described, found)))
        why = f"removing {names} from {kind_and_key(stored)}, since the apply is refused otherwise"
        self._work.warn(self._reconcile.key, stored, "FieldsRemoved", why)
        return claimed

    def _leave_for_now(self, known: Resource | None) -> T:
        """Leaves an object that is being fought over until it is time for the next repair."""
        identity = self._identity
        delay = max(self._work.applier.fights.delay(identity), 0)
        if (unchanged := as_class(type(self._obj), known)) is None:
            raise RetryAfter(delay, f"someone keeps undoing {identity[0]} {identity[2]}")
        self._reconcile.requeue_after(delay)
        return unchanged
