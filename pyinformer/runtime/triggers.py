"""From changes in the caches to keys in a controller's queue."""

from collections.abc import Iterable
from typing import Any

from pyinformer.api import Resource, ResourceType
from pyinformer.cache import SharedInformer
from pyinformer.runtime.caches import Caches
from pyinformer.runtime.controller import Controller, Watch
from pyinformer.workqueue import Priority, RateLimitingQueue


def watches_of(controller: Controller[Any]) -> list[Watch[Any]]:
    """Everything that triggers a controller, in one form."""
    declared, kind = controller._declared, controller.kind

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

    return [
        Watch(kind, lambda obj, _: (obj.key,), when=declared.when),
        *(Watch(owned, owner) for owned in declared.owns),
        *declared.watches,
    ]


def _refers_to(owner: ResourceType, api_version: str, kind: str) -> bool:
    return kind == owner.kind and api_version.rpartition("/")[0] == owner.group


def connect(
    watch: Watch[Any], informer: SharedInformer[Any], caches: Caches, queue: RateLimitingQueue[str]
) -> None:
    keys_of, when = watch.keys, watch.when

    def enqueue(obj: Resource, priority: Priority) -> None:
        keys = keys_of(obj, caches)
        if isinstance(keys, str):
            raise TypeError("a Watch's function returns a list of keys, not one key")
        for key in keys:
            queue.add(key, priority)

    def changed(
        old: Resource | None, new: Resource | None, priority: Priority = Priority.NORMAL
    ) -> None:
        wanted: object = True
        try:
            wanted = when is None or when(old, new)
        finally:  # A predicate that raises, as on a malformed object, must not lose the change.
            if wanted:
                enqueue_both(old, new, priority)

    def enqueue_both(old: Resource | None, new: Resource | None, priority: Priority) -> None:
        try:
            if old is not None:
                enqueue(old, priority)
        finally:  # The update that repairs a malformed object must get through.
            if new is not None:
                enqueue(new, priority)

    informer.add_handler(
        on_initial=lambda obj: changed(None, obj, Priority.LOW),
        on_add=lambda obj: changed(None, obj),
        on_update=changed,
        on_delete=lambda obj: changed(obj, None),
    )
