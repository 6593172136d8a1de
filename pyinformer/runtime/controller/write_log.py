"""A reconcile's writes, from which it sees the objects as it last wrote them."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pyinformer.api import PartialObjectMetadata, Resource
from pyinformer.api.internal import viewed_as
from pyinformer.api.kinds import same_kind
from pyinformer.cache import SharedInformer
from pyinformer.cache.group import InformerGroup
from pyinformer.cache.informer import Informer
from pyinformer.cache.waiters import version_number
from pyinformer.client.writes import Write
from pyinformer.runtime.cluster.cluster import Informers

T = TypeVar("T", bound=Resource)


def as_class(kind: type[T], obj: Resource | None) -> T | None:
    """`obj` as an instance of `kind`, or None if it is of another version or only metadata."""
    if obj is None or isinstance(obj, kind):
        return obj
    theirs, wanted = obj.resource_type, kind.resource_type
    is_alike = (theirs.api_version, theirs.kind) == (wanted.api_version, wanted.kind)
    return viewed_as(kind, obj) if is_alike and not isinstance(obj, PartialObjectMetadata) else None


class WriteLog(list[Write]):
    """One reconcile's writes, in order, with the informers of the cluster that they went to."""

    __slots__ = ("informers", "statuses_set")

    def __init__(self, informers: Informers) -> None:
        self.informers = informers
        self.statuses_set: tuple[str, ...] = ()
        """The UIDs of the objects whose status has been written through the object itself."""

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

    def watchers(self) -> Iterator[SharedInformer[Any]]:
        """The informers that may see these writes. Of a group, only some members can."""
        for informer in self.informers.values():
            if isinstance(informer, SharedInformer):
                yield informer
            elif isinstance(informer, InformerGroup):
                yield from informer.members_for(write.namespace for write in self)

    def informer_of(self, kind: type[Resource]) -> Informer[Any] | None:
        """The informer for `kind`, or for another class of the same Kubernetes kind."""
        if kind in self.informers:
            return self.informers[kind]
        others = (
            each for each in self.informers if same_kind(each.resource_type, kind.resource_type)
        )
        return next((self.informers[each] for each in others), None)
