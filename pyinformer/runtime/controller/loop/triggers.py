"""From changes in the caches to keys in a controller's queue."""

from collections.abc import Iterable
from typing import Any

from pyinformer.api import Resource
from pyinformer.cache.handlers import Handler
from pyinformer.cache.informer import Informer
from pyinformer.runtime.cluster.caches import Caches
from pyinformer.runtime.controller.children.marks import written_mark
from pyinformer.runtime.controller.declaring.controller import Controller, Watch
from pyinformer.runtime.controller.declaring.predicates import Predicate
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.observe.trace import Cause
from pyinformer.workqueue import Priority


def _own_key(obj: Resource, _: Caches) -> Iterable[str]:
    return (obj.key,)


def watches_of(controller: Controller[Any], own: Predicate[Any] | None) -> list[Watch[Any]]:
    """Everything that triggers a controller, in one form.

    The first is for its own kind, and has the predicate `own`.
    """
    spec, kind = controller.declaration, controller.kind
    own_group, own_kind = kind.resource_type.group, kind.resource_type.kind

    def owner(obj: Resource, caches: Caches) -> Iterable[str]:
        reference = obj.controller_ref
        if reference is None or reference.kind != own_kind:
            return ()
        if reference.api_version.rpartition("/")[0] != own_group:
            return ()
        # An owner is in the same namespace or in none. One that the cache lacks gets its own
        # event when it arrives.
        owners, key = caches[kind], f"{obj.namespace}/{reference.name}"
        if key in owners:
            return (key,)
        return (reference.name,) if reference.name in owners else ()

    def owner_anywhere(obj: Resource, caches: Caches) -> Iterable[str]:
        mark = written_mark(obj)
        if mark is None or (mark.group, mark.kind) != (own_group, own_kind):
            return owner(obj, caches)
        key = f"{mark.namespace}/{mark.name}"
        return [*owner(obj, caches), *([key] if key in caches[kind] else [])]

    return [
        Watch(kind, _own_key, when=own),
        *(Watch(o.kind, owner_anywhere if o.anywhere else owner, when=o.when) for o in spec.owns),
        *spec.watches,
    ]


def connect(
    watch: Watch[Any],
    informer: Informer[Any],
    caches: Caches,
    queue: MeteredQueue,
    resync: float | None,
    cluster: str = "",
) -> Handler[Any]:
    """Adds the handler that puts the keys of `watch` into `queue`.

    `cluster` is the informer's, if that is not the queue's.
    """
    keys_of, when, kind = watch.keys, watch.when, watch.kind.resource_type

    def enqueue(obj: Resource, cause: Cause, priority: Priority) -> None:
        if isinstance(keys := keys_of(obj, caches), str):
            raise TypeError("a Watch's function returns a list of keys, not one key")
        for key in keys:
            if watch.delay:
                queue.trigger_after(key, cause, watch.delay, priority)
            else:
                queue.trigger(key, cause, priority)

    def changed(
        old: Resource | None,
        new: Resource | None,
        what: str = "updated",
        priority: Priority = Priority.NORMAL,
    ) -> None:
        if old is new:
            old, what, priority = None, "resynced", Priority.LOW
        wanted: object = True
        try:
            wanted = when is None or when(old, new)
        finally:  # A predicate that raises, as on a malformed object, must not lose the change.
            if wanted and (subject := new if new is not None else old) is not None:
                cause = Cause(what, kind, subject.key, subject.resource_version, cluster)
                try:
                    if old is not None and subject is new and keys_of is not _own_key:
                        enqueue(old, cause, priority)
                finally:  # The update that repairs a malformed object must get through.
                    enqueue(subject, cause, priority)

    return informer.add_handler(
        on_initial=lambda obj: changed(None, obj, "found at the start", Priority.LOW),
        on_add=lambda obj: changed(None, obj, "created"),
        on_update=changed,
        on_delete=lambda obj: changed(obj, None, "deleted"),
        resync=resync,
    )
