"""One reconcile's children in one cluster: applying, creating and pruning them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from pyinformer._async.pacing import Pacer
from pyinformer.api import Resource, with_owner
from pyinformer.api.internal import is_terminating, kept_managed_fields, with_metadata
from pyinformer.api.kinds import object_key, same_kind
from pyinformer.client import AlreadyExists, Client, Conflict, Invalid
from pyinformer.client.internal import locate
from pyinformer.runtime.controller.children import leftovers, sets
from pyinformer.runtime.controller.children.bodies import in_stored_form
from pyinformer.runtime.controller.children.fights import Identity, rival_of
from pyinformer.runtime.controller.children.managed_fields import (
    described,
    read_with_managers,
    write_entries,
)
from pyinformer.runtime.controller.children.ownership import (
    Claim,
    is_controlled_by,
    kind_and_key,
    read_owner,
)
from pyinformer.runtime.controller.children.take_over import taken_over
from pyinformer.runtime.controller.children.up_to_date import is_applied
from pyinformer.runtime.controller.failures import OwnerDeleted, RetryAfter
from pyinformer.runtime.controller.reconcile_state import ClusterWrites, ReconcileState
from pyinformer.runtime.controller.services import ControllerServices
from pyinformer.runtime.controller.write_log import as_class

T = TypeVar("T", bound=Resource)

_MAX_TRIES = 4
# The server ignores the version when it creates, and no stored object has this one.
_MUST_NOT_EXIST = {"resourceVersion": "1"}
_STALE_OWNER_SECONDS = 1


def _is_stale(error: Conflict | Invalid) -> bool:
    """The server takes another object's UID for an attempt to change that field."""
    return isinstance(error, Conflict) or "metadata.uid" in str(error)


class Children:
    def __init__(
        self,
        client: Client,
        services: ControllerServices,
        state: ReconcileState,
        own: ClusterWrites,
    ) -> None:
        self._client = client
        self._services = services
        self._state = state
        self._own = own
        self._wanted: dict[Identity, str | None] = {}
        """What the reconcile has asked for, with the field manager that has applied it."""
        self._sets: dict[tuple[str, str], Resource | None] = {}
        """The sets by owner's UID and field manager. One that was applied whole has its owner."""
        self._live_owners: dict[str, Resource | None] = {}

    async def _locate(
        self, obj: T, owner: Resource | None, adopt: bool
    ) -> tuple[T, Identity, Claim | None]:
        if not obj.name:
            raise ValueError(f"{obj!r} needs a name, or there is no telling whether it exists")
        if owner is not None:
            obj = with_owner(obj, owner)
        if adopt and obj.controller_ref is None:
            raise ValueError("adopt=True needs an owner")
        kind, namespace = await locate(self._client, obj)
        claim = Claim(obj, owner, self._client, self._own.writes) if obj.controller_ref else None
        return obj, (kind.kind, kind.group, object_key(namespace, obj.name)), claim

    async def _check(self, claim: Claim, stored: Resource | None, adopt: bool) -> None:
        """Raises unless the owner may write the child. Only our own child may come from a cache."""
        if stored is not None:
            if not is_controlled_by(stored, claim.reference.uid):
                await claim.check_may_adopt(stored, adopt, self._state.is_clean_up)
            return
        owner = cached = claim.cached_owner()
        # The child may have gone with an owner whose deletion the cache does not show yet.
        if cached is None or self._state.may_follow_a_deletion or self._own.previous is not None:
            if (uid := claim.reference.uid) not in self._live_owners:
                self._live_owners[uid] = await claim.live_owner()
            owner = self._live_owners[uid]
        # An owner that this cluster has never had is another cluster's, which the client refuses.
        if cached or owner or not self._services.cluster.is_one_of_several:
            claim.check_may_create(owner, self._state.is_clean_up)

    def _must_read(self, obj: Resource, identity: Identity, known: Resource | None) -> bool:
        """Whether the caches cannot say who controls the object."""
        assert obj.controller_ref is not None
        if known is not None:
            return not is_controlled_by(known, obj.controller_ref.uid)
        return self._own.last(identity) is not None or not self._own.writes.informer_of(type(obj))

    async def apply(self, obj: T, owner: Resource | None, adopt: bool, field_manager: str) -> T:
        obj, identity, claim = await self._locate(obj, owner, adopt)
        if claim is not None:  # A child that is asked for in two ways must not move to and fro.
            field_manager = self._wanted.get(identity) or field_manager
        self._wanted[identity] = field_manager if claim else None
        digest, last = hash((field_manager, obj.to_json())), self._own.last(identity)
        known = self._own.writes.find(type(obj), identity[2])
        result = as_class(type(obj), known)
        if result is None or last != (digest, result.resource_version):
            if last is not None:
                self._own.applied[identity] = last
            result = await self._apply(obj, identity, digest, known, claim, adopt, field_manager)
            if result is None:
                return self._as_it_is(type(obj), identity, known)
        self._own.applied[identity] = digest, result.resource_version
        return result

    def _as_it_is(self, kind: type[T], identity: Identity, known: Resource | None) -> T:
        """Leaves an object that is being fought over until it is time for the next repair."""
        delay = max(self._services.fights.delay(identity), 0)
        if (unchanged := as_class(kind, known)) is None:
            raise RetryAfter(delay, f"someone keeps undoing {identity[0]} {identity[2]}")
        self._state.requeue_after(delay)
        return unchanged

    async def _apply(
        self,
        obj: T,
        identity: Identity,
        digest: int,
        stored: Resource | None,
        claim: Claim | None,
        adopt: bool,
        field_manager: str,
    ) -> T | None:
        """Returns None if it is too early to repair the object again."""
        client, is_sibling = self._client, self._services.field_managers.is_controllers
        last_digest, last_version = self._own.last(identity) or (None, None)
        is_repeat = digest == last_digest
        is_live = claim is not None and (
            self._must_read(obj, identity, stored)
            or (stored is not None and not kept_managed_fields(stored))
        )
        refusal: Invalid | None = None
        for tries_left in reversed(range(_MAX_TRIES)):
            if is_live:
                stored = await read_with_managers(client, obj)
            if claim is not None:
                await self._check(claim, stored, adopt)
            body = in_stored_form(obj, stored, field_manager)
            entries = stored and taken_over(body, stored, field_manager, is_sibling)
            # A write that failed may have been carried out, and the cache would not show it yet.
            may_skip = not entries and (is_live or not self._own.has_failed_write)
            same = as_class(type(obj), stored)
            if may_skip and same is not None:
                is_as_left = same.resource_version == last_version
                if is_repeat if is_as_left else is_applied(body, same, field_manager):
                    return same
            is_repeat &= stored is not None or claim is not None
            if is_repeat and self._services.fights.delay(identity) > 0:
                return None
            try:
                base = stored
                if stored is not None and entries:
                    base = await write_entries(client, stored, entries)
                elif stored is not None and refusal is not None:
                    base = await self._claim_leftovers(body, stored, field_manager, refusal)
                guard = {} if claim is None else await self._guard(claim, base, tries_left == 0)
                if obj.resource_version:
                    guard.pop("resourceVersion", None)
                sent = with_metadata(body, guard) if guard else body
                result = await client.apply(sent, field_manager=field_manager, force=True)
            except (Conflict, Invalid) as error:
                if not tries_left or obj.resource_version:
                    raise
                if isinstance(error, Invalid) and not _is_stale(error):
                    is_new = stored is None and (is_live or claim is not None)
                    if is_new or refusal is not None or not leftovers.may_be_over_leftovers(error):
                        raise
                    refusal = error
                is_live = True
            else:
                break
        self._report_adoption(claim, stored)
        if is_repeat and self._services.fights.note(identity, stored, result):
            self._report_fight(body, stored, result, field_manager)
        return result

    async def _guard(self, claim: Claim, stored: Resource | None, is_last: bool) -> dict[str, str]:
        """The metadata that makes an apply fail if what was checked is out of date.

        The version keeps it from putting back a reference that the garbage collector has just
        taken off. If the child is too busy for that, an owner that is not being deleted will do.
        """
        if stored is None:
            return dict(_MUST_NOT_EXIST)
        if is_last and is_controlled_by(stored, claim.reference.uid):
            owner = await claim.live_owner()
            if owner is not None and not is_terminating(owner):
                return {"uid": stored.uid}
        return {"uid": stored.uid, "resourceVersion": stored.resource_version}

    async def _claim_leftovers(
        self, body: Resource, stored: Resource, field_manager: str, refusal: Invalid
    ) -> Resource:
        found = await leftovers.find_leftovers(self._client, body, stored, field_manager, refusal)
        if not found:
            return stored  # It may have been mended meanwhile, so the apply gets one more try.
        entries = leftovers.claiming(found, body, stored, field_manager)
        claimed = await write_entries(self._client, stored, entries)
        names = ", ".join(sorted(map(described, found)))
        why = f"removing {names} from {kind_and_key(stored)}, since the apply is refused otherwise"
        self._warn(stored, "FieldsRemoved", why)
        return claimed

    def _warn(self, child: Resource, reason: str, message: str) -> None:
        self._services.log_for(self._state.key).warning("%s", message)
        self._services.recorder.record(child, reason, message, warning=True)

    def _report_adoption(self, claim: Claim | None, before: Resource | None) -> None:
        if claim and before is not None and not is_controlled_by(before, claim.reference.uid):
            message = f"{claim} has adopted {kind_and_key(before)}, which will be deleted with it"
            self._warn(claim.owner or before, "Adopted", message)

    def _report_fight(
        self, body: Resource, before: Resource | None, after: Resource, field_manager: str
    ) -> None:
        if before is None:
            what = f"someone keeps deleting {kind_and_key(after)}"
        else:
            what = f"{rival_of(body, before, field_manager)} keeps changing {kind_and_key(after)}"
        self._warn(after, "ApplyUndone", f"{what}, so it is repaired less and less often")

    async def apply_all(
        self, children: Iterable[Resource | None], owner: Resource, name: str, adopt: bool
    ) -> list[Resource]:
        field_manager = self._services.field_managers.of_set(name)
        if (owner.uid, field_manager) in self._sets:
            raise ValueError(
                f"apply_all was called twice for the set {name!r} of {kind_and_key(owner)}; "
                "pass one list, or give each call a name= of its own"
            )
        listed = self._listed(children, owner)
        self._sets[owner.uid, field_manager] = None
        self._wanted = dict.fromkeys(listed) | self._wanted
        results, errors = [], []
        async for child in Pacer().each(listed.values()):
            try:
                results.append(await self.apply(child, owner, adopt, field_manager))
            except OwnerDeleted:
                raise
            except Exception as error:
                errors.append((child, error))
        if errors:
            (_, first), *others = errors
            if others:
                first.add_note(f"These failed too: {', '.join(kind_and_key(c) for c, _ in others)}")
            raise first
        if not self._state.is_clean_up:
            self._sets[owner.uid, field_manager] = owner
        return results

    def _listed(
        self, children: Iterable[Resource | None], owner: Resource
    ) -> dict[Identity, Resource]:
        listed: dict[Identity, Resource] = {}
        for child in (with_owner(each, owner) for each in children if each is not None):
            kind = child.resource_type
            owned = (k for k in self._services.owned_kinds if same_kind(k.resource_type, kind))
            if (declared := next(owned, None)) is None:
                raise LookupError(f"apply_all could never prune {child!r}; add its kind to owns=")
            if sets.identity_of(child) in listed:
                raise ValueError(f"apply_all was given {kind_and_key(child)} twice")
            if self._services.context_caches.is_served(declared):
                listed[sets.identity_of(child)] = child
        return listed

    async def create_if_absent(self, obj: T, owner: Resource | None, adopt: bool) -> T:
        obj, identity, claim = await self._locate(obj, owner, adopt)
        self._wanted.setdefault(identity, None)
        known = self._own.writes.find(type(obj), identity[2])
        stored = as_class(type(obj), known)
        is_other_class = known is not None and stored is None
        if is_other_class or (claim is not None and self._must_read(obj, identity, known)):
            stored = await read_with_managers(self._client, obj)
        if stored is None:
            if claim is not None:
                await self._check(claim, None, adopt)
            with suppress(AlreadyExists):
                stored = await self._client.create(obj)
        if stored is None:
            stored = await self._client.get(type(obj), obj.name, namespace=obj.namespace)
        if claim is not None and not is_controlled_by(stored, claim.reference.uid):
            await self._check(claim, stored, adopt)
            before, stored = stored, await claim.adopt(stored)
            self._report_adoption(claim, before)
        self._own.applied[identity] = self._own.last(identity) or (0, "")
        return stored

    async def prune(self) -> None:
        """Deletes what the sets that were applied whole no longer list."""
        services, managers = self._services, self._services.field_managers
        owners = {uid: owner for (uid, _), owner in self._sets.items() if owner is not None}
        for uid, owner in owners.items():
            names = {name for (each, name), done in self._sets.items() if done and each == uid}
            caches, kinds = services.context_caches, services.owned_kinds
            unlisted = await sets.unlisted(caches, kinds, owner, self._wanted)
            doomed = [child for child in unlisted if managers.only_applier(child) in names]
            for child in doomed if doomed and await self._is_up_to_date(owner) else ():
                if await sets.delete_if_in(names, child, managers, self._client):
                    text = "deleted %s, which is no longer among its children"
                    services.log_for(self._state.key).info(text, kind_and_key(child))

    async def _is_up_to_date(self, owner: Resource) -> bool:
        """Whether the owner still has the spec from which its sets were made."""
        live = await read_owner(self._client, type(owner), owner, owner.namespace or None)
        if live is None or is_terminating(live):
            return False  # Its children are the garbage collector's now, which may orphan them.
        if live.metadata.generation == self._own.writes.latest(owner).metadata.generation:
            return True
        self._state.requeue_after(_STALE_OWNER_SECONDS)
        return False
