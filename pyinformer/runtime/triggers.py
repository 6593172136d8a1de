"""From changes in the caches to keys in a controller's queue."""

from collections.abc import Iterable
from typing import Any

from pyinformer.api import Resource, ResourceType
from pyinformer.cache import SharedInformer
from pyinformer.runtime import finalizers
from pyinformer.runtime.caches import Caches
from pyinformer.runtime.controller import Controller, Watch
from pyinformer.runtime.metered_queue import Cause, MeteredQueue
from pyinformer.workqueue import Priority


def watches_of(controller: Controller[Any]) -> list[Watch[Any]]:
    """Everything that triggers a controller, in one form. The first is for its own kind."""
    declared, kind = controller._declared, controller.kind
    finalizer, when = declared.finalizer, declared.when

    def owner(obj: Resource, caches: Caches) -> Iterable[str]:
        reference = obj.controller_ref
        if reference is None or not _refers_to(
            kind.resource_type, reference.api_version, reference.kind
        ):
            return ()
        # An owner is in the same namespace or in none. One that the cache lacks gets its own
        # event when it arrives.
        return [
            k for k in (f"{obj.namespace}/{reference.name}", reference.name) if k in caches[kind]
        ]

    def wanted(old: Resource | None, new: Resource | None) -> object:
        owed = finalizer is not None and new is not None and finalizers.is_owed(finalizer, new)
        return owed or when is None or when(old, new)

    return [
        Watch(kind, lambda obj, _: (obj.key,), when=when and wanted),
        *(Watch(owned.kind, owner, when=owned.when) for owned in declared.owns),
        *declared.watches,
    ]


def _refers_to(owner: ResourceType, api_version: str, kind: str) -> bool:
    return kind == owner.kind and api_version.rpartition("/")[0] == owner.group


def connect(
    watch: Watch[Any],
    informer: SharedInformer[Any],
    caches: Caches,
    queue: MeteredQueue,
    resync: float | None,
) -> None:
    keys_of, when, kind = watch.keys, watch.when, watch.kind.resource_type

    def enqueue(obj: Resource, cause: Cause, priority: Priority) -> None:
        keys = keys_of(obj, caches)
        if isinstance(keys, str):
            raise TypeError("a Watch's function returns a list of keys, not one key")
        for key in keys:
            queue.trigger(key, cause, priority)

    def changed(
        what: str, old: Resource | None, new: Resource | None, priority: Priority = Priority.NORMAL
    ) -> None:
        wanted: object = True
        try:
            wanted = when is None or when(old, new)
        finally:  # A predicate that raises, as on a malformed object, must not lose the change.
            if wanted:
                enqueue_both(what, old, new, priority)

    def enqueue_both(
        what: str, old: Resource | None, new: Resource | None, priority: Priority
    ) -> None:
        subject = old if new is None else new
        assert subject is not None
        cause = Cause(what, kind, subject.key, subject.resource_version)
        try:
            if old is not None:
                enqueue(old, cause, priority)
        finally:  # The update that repairs a malformed object must get through.
            if new is not None:
                enqueue(new, cause, priority)

    def updated(old: Resource, new: Resource) -> None:
        if old is new:
            changed("resynced", None, new, Priority.LOW)
        else:
            changed("updated", old, new)

    informer.add_handler(
        on_initial=lambda obj: changed("found at the start", None, obj, Priority.LOW),
        on_add=lambda obj: changed("created", None, obj),
        on_update=updated,
        on_delete=lambda obj: changed("deleted", obj, None),
        resync=resync,
    )
