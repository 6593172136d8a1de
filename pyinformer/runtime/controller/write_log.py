"""A reconcile's writes, from which it sees the objects as it last wrote them."""

from typing import Any, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.api.internal import viewed_as
from pyinformer.api.kinds import same_kind
from pyinformer.cache.informer import Informer
from pyinformer.cache.waiters import version_number
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.cluster import Informers

T = TypeVar("T", bound=Resource)

Identity = tuple[str, str, str]
"""An object's kind, group and key."""
Applied = dict[Identity, tuple[int, str]]
"""For each child, the hash of the body that was applied and the version that came of it."""


def identity_of(obj: Resource) -> Identity:
    return obj.resource_type.kind, obj.resource_type.group, obj.key


def as_class(kind: type[T], obj: Resource | None) -> T | None:
    """`obj` as an instance of `kind`, or None if it is of another version or only metadata."""
    if obj is None or isinstance(obj, kind):
        return obj
    theirs, wanted = obj.resource_type, kind.resource_type
    is_alike = (theirs.api_version, theirs.kind) == (wanted.api_version, wanted.kind)
    return viewed_as(kind, obj) if is_alike and not isinstance(obj, PartialObjectMetadata) else None


class WriteLog(list[Write]):
    """One reconcile's writes to one cluster, in order.

    The reconcile's client refers to this. So it refers to nothing of the reconcile, since a cycle
    would keep every reply in memory until the garbage collector runs.
    """

    is_closed = has_failed_write = False
    statuses_set: tuple[str, ...] = ()
    """The UIDs of the objects whose status has been written through the object itself."""

    def __init__(
        self, informers: Informers, previous: Applied | None = None, cluster: str = ""
    ) -> None:
        self.informers = informers
        self.previous = previous
        """What the key's last reconcile applied. It is None if the key has never had a child."""
        self.applied: Applied = {}
        self.cluster = cluster
        """The cluster's name, unless it is the key's own."""

    def note(self, write: Write) -> None:
        write.cluster = self.cluster
        if not self.is_closed:  # A program may keep `ctx.client`, and go on writing.
            self.append(write)
        # The cache may not show the write yet, so it cannot prove that an earlier apply holds.
        self.has_failed_write |= write.error is not None
        for records in filter(None, (self.previous, self.applied)):
            if write.verb == "delete_collection":
                records.clear()
            records.pop((write.resource_type.kind, write.resource_type.group, write.key), None)

    def last_applied(self, identity: Identity) -> tuple[int, str] | None:
        return self.applied.get(identity) or (self.previous or {}).get(identity)

    def latest(self, obj: T) -> T:
        """`obj` as this reconcile's last write of it left it, unless `obj` is newer than that."""
        for write in reversed(self):
            if (reply := write.reply) is not None and reply.uid == obj.uid:
                if version_number(reply.resource_version) <= version_number(obj.resource_version):
                    break
                if isinstance(reply, PartialObjectMetadata):
                    return obj.replace(metadata=reply.metadata)
                version = {"metadata": {"resourceVersion": reply.resource_version}}
                return as_class(type(obj), reply) or obj.merge(version)
        return obj

    def find(self, kind: type[Resource], key: str) -> Resource | None:
        """The object as this reconcile last wrote it, or else as an informer holds it."""
        wanted = kind.resource_type
        for write in reversed(self):
            if same_kind(write.resource_type, wanted) and write.error is None:
                if write.verb == "delete_collection":
                    return None
                if write.key == key:
                    reply = write.reply
                    return reply if reply and same_kind(reply.resource_type, wanted) else None
        informer = self.informer_of(kind)
        return None if informer is None else informer.store.get(key)

    def informer_of(self, kind: type[Resource]) -> Informer[Any] | None:
        """The informer for `kind`, or for another class of the same Kubernetes kind."""
        if kind in self.informers:
            return self.informers[kind]
        others = (
            each for each in self.informers if same_kind(each.resource_type, kind.resource_type)
        )
        return next((self.informers[each] for each in others), None)
