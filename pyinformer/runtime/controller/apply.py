"""Server-side apply for `ctx.apply`: skipping needless requests, and respecting other owners."""

from typing import TypeVar

from pyinformer.api import Resource, ResourceType
from pyinformer.api.internal import with_metadata
from pyinformer.api.kinds import object_key
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import Client, Conflict, Forbidden, Invalid, KubernetesError, NotFound
from pyinformer.client.internal import locate
from pyinformer.client.writes import Write
from pyinformer.runtime.controller.managed_fields import is_applied
from pyinformer.runtime.controller.read_your_writes import WriteLog, as_class

T = TypeVar("T", bound=Resource)

Applied = dict[tuple[str, str, str], tuple[int | None, str]]
"""By kind, group and key: the hash of the body that was applied, and the resulting version."""

_NOT_APPLIED = None
"""In place of a hash: someone else made this version, so it is not to be pruned."""
_MAX_TRIES = 4


class AlreadyOwned(KubernetesError, ValueError):
    """`ctx.apply` found an object of that name which is not the owner's to take."""


class Applier:
    """Applies one reconcile's objects, and remembers them for the key's next reconcile."""

    __slots__ = ("_has_failed_write", "_previous", "_wanted", "applied")

    def __init__(self, previous: Applied) -> None:
        self._previous = previous
        self.applied: Applied = {}
        self._wanted: set[tuple[str, str, str]] = set()
        self._has_failed_write = False

    def keep(self, kind: ResourceType, key: str) -> None:
        """Notes that this reconcile wants the object, so that pruning spares it."""
        self._wanted.add((kind.kind, kind.group, key))

    def spares(self, child: Resource) -> bool:
        """Whether this reconcile wants `child`, or this version is known not to be ours."""
        identity = child.resource_type.kind, child.resource_type.group, child.key
        if self._previous.get(identity) == (_NOT_APPLIED, child.resource_version):
            self.applied.setdefault(identity, self._previous[identity])
            return True
        return identity in self._wanted

    def note_not_applied(self, child: Resource) -> None:
        identity = child.resource_type.kind, child.resource_type.group, child.key
        self.applied[identity] = _NOT_APPLIED, child.resource_version

    def invalidate(self, write: Write) -> None:
        """The cache may not show `write` yet, so it cannot prove that an earlier apply holds."""
        self._has_failed_write |= write.error is not None
        for records in filter(None, (self._previous, self.applied)):
            if write.verb == "delete_collection":
                records.clear()
            records.pop((write.resource_type.kind, write.resource_type.group, write.key), None)

    async def apply(
        self, client: Client, obj: T, writes: WriteLog, field_manager: str, adopt: bool
    ) -> tuple[T, bool]:
        """Returns the resulting object, and whether an existing one was adopted."""
        kind, namespace = await locate(client, obj)
        key = object_key(namespace, obj.name)
        identity, digest = (kind.kind, kind.group, key), hash(obj.to_json())
        self._wanted.add(identity)
        last = self.applied.pop(identity, None) or self._previous.get(identity)
        known, is_adopted = writes.find(type(obj), key), False
        if known is None:
            is_current = False
        elif last is not None and last[0] is not _NOT_APPLIED and last[1] == known.resource_version:
            is_current = last[0] == digest
        else:
            # A write that failed may have been carried out, and the cache would not show it yet.
            is_current = not self._has_failed_write and is_applied(obj, known, field_manager)
        if is_current and (unchanged := as_class(type(obj), known)) is not None:
            result = unchanged
        elif obj.controller_ref is None:
            result = await client.apply(obj, field_manager=field_manager, force=True)
        else:
            # An object that was applied before, and that no cache shows, most likely exists.
            may_exist = last is not None or writes.informer_of(type(obj)) is None
            must_read = known is None and may_exist
            result, is_adopted = await _apply_as_owner(
                client, obj, field_manager, known, must_read=must_read, adopt=adopt
            )
        self.applied[identity] = digest, result.resource_version
        return result, is_adopted


def _identity(reference: OwnerReference) -> tuple[str, str, str]:
    return reference.api_version.rpartition("/")[0], reference.kind, reference.name


def kind_and_key(obj: Resource) -> str:
    return f"{obj.resource_type.kind} {obj.key}"


def _precondition(
    existing: Resource | None, claimant: OwnerReference, adopt: bool
) -> dict[str, str]:
    """The metadata that makes an apply fail if `existing` is out of date. Raises `AlreadyOwned`."""
    if existing is None:
        # The server ignores the version when it creates, and no stored object has this one.
        return {"resourceVersion": "1"}
    current = existing.controller_ref
    if current is not None and current.uid == claimant.uid:
        return {"uid": existing.uid}
    wanted_by = f"{claimant.kind} {claimant.name}"
    if current is None and not adopt:
        raise AlreadyOwned(
            f"{kind_and_key(existing)} exists and has no controller, so {wanted_by} does not "
            "adopt it; delete it or choose another name"
        )
    # An owner that was deleted and created again may take the children of its predecessor.
    if current is not None and _identity(current) != _identity(claimant):
        raise AlreadyOwned(
            f"{kind_and_key(existing)} is controlled by {current.kind} {current.name}, "
            f"so {wanted_by} cannot take it"
        )
    return {"uid": existing.uid, "resourceVersion": existing.resource_version}


async def _apply_as_owner(
    client: Client, obj: T, manager: str, known: Resource | None, *, must_read: bool, adopt: bool
) -> tuple[T, bool]:
    """Applies `obj`, which names its controller. Also returns whether that adopted an object.

    `known` is what a cache holds of it. The server is asked if that turns out to be wrong, and
    before any refusal.
    """
    assert obj.controller_ref is not None
    own_version = {"resourceVersion": obj.resource_version} if obj.resource_version else {}
    tries = 0
    while True:
        tries += 1
        if must_read:
            try:
                known = await client.get(type(obj), obj.name, namespace=obj.namespace)
            except NotFound:
                known = None
            except Forbidden:
                if not adopt:
                    raise
                # Without the permission to read, the owner cannot be checked.
                return await client.apply(obj, field_manager=manager, force=True), False
        try:
            guard = _precondition(known, obj.controller_ref, adopt) | own_version
            guarded = with_metadata(obj, guard)
            result = await client.apply(guarded, field_manager=manager, force=True)
            return result, known is not None and known.controller_ref is None
        except AlreadyOwned:
            if must_read:
                raise
        except (Conflict, Invalid) as error:
            # The server takes another object's UID for an attempt to change that field.
            is_stale = isinstance(error, Conflict) or "metadata.uid" in str(error)
            if not is_stale or own_version or tries == _MAX_TRIES:
                raise
        must_read = True
