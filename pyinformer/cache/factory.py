"""The factory that shares one informer among all who ask for the same objects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from pyinformer._async.task_host import TaskHost
from pyinformer.api import FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache.continuity import History
from pyinformer.cache.freezing import freeze_survivors, freeze_when_grown
from pyinformer.cache.informer import SharedInformer, wait_for_all
from pyinformer.cache.scope import Part
from pyinformer.cache.waiters import InformerStopped
from pyinformer.client import Client, KubernetesError
from pyinformer.client.paths import one_namespace

T = TypeVar("T", bound=Resource)


@dataclass
class _Shared:
    informer: SharedInformer[Any]
    cancel: Callable[[], None]
    users: int = 0


class SharedInformerFactory:
    """Starts informers on demand, and stops them all when its `async with` block ends.

    It may be opened and closed in different tasks. The options are `Reflector`'s. `gc_freeze`
    calls `gc.freeze()` when it opens, while it takes in a large list and when the heap has grown a
    lot, which spares a large cache long collector pauses. It affects the whole process, so it is
    off unless asked for.
    """

    def __init__(
        self,
        client: Client,
        *,
        page_size: int = 500,
        watch_timeout: int = 60,
        streaming: bool = True,
        gc_freeze: bool = False,
    ) -> None:
        self._create = partial(
            SharedInformer[Any],
            client,
            page_size=page_size,
            watch_timeout=watch_timeout,
            streaming=streaming,
            gc_freeze=gc_freeze,
        )
        self._gc_freeze = gc_freeze
        self.host = TaskHost("the SharedInformerFactory", (KubernetesError,))
        """Internal: its tasks are the informers', and it fails if one of them does."""
        self._shared: dict[object, _Shared] = {}
        self.parts: dict[type[Resource], Part] = {}
        """Internal: the informers of these kinds store only the namespaces of that part."""
        self.suspects: set[History] = set()
        """Internal: the informers that have met an outage. Some may be trusted again by now."""
        self._open = False

    async def __aenter__(self) -> Self:
        await self.host.__aenter__()
        self._open = True
        if self._gc_freeze:
            freeze_survivors()  # What is alive now is mostly the program's modules.
            self.host.spawn(freeze_when_grown, "freezing the heap")
        return self

    async def __aexit__(self, exc_type: object, exc: BaseException | None, tb: object) -> None:
        self._open = False
        for key in list(self._shared):
            self._stop(key)
        await self.host.__aexit__(exc_type, exc, tb)

    def informer(
        self,
        kind: type[T],
        *,
        namespace: str | None = None,
        selector: SelectorLike = "",
        field_selector: FieldSelectorLike = "",
        transform: Callable[[T], T] | None = None,
        managed_fields: bool = False,
    ) -> SharedInformer[T]:
        """The running informer for these arguments; equal arguments give the same one.

        `transform` changes each object before it is stored, such as to drop what no one reads.
        """
        one_namespace(namespace)
        labels, fields = Selector(selector), FieldSelector(field_selector)
        key = kind, namespace or None, labels, fields, transform, managed_fields
        if key not in self._shared:
            informer = self._create(
                kind,
                namespace=namespace,
                selector=labels,
                field_selector=fields,
                transform=transform,
                managed_fields=managed_fields,
            )
            informer.reflector.intake.is_heap_frozen = True
            informer.scope.part, informer.history.suspects = self.parts.get(kind), self.suspects
            cancel = self.host.spawn(informer.run, f"the informer for {informer}")
            self._shared[key] = _Shared(informer, cancel)
        self._shared[key].users += 1
        return self._shared[key].informer

    def release(self, informer: SharedInformer[Any]) -> None:
        """Undoes one call of `informer`. The informer stops once it has no users left."""
        for key, shared in self._shared.items():
            if shared.informer is informer:
                shared.users -= 1
                if not shared.users:
                    self._stop(key)
                return
        if not informer.has_stopped:
            raise ValueError(f"the informer for {informer} is not this factory's")

    def _stop(self, key: object) -> None:
        shared = self._shared.pop(key)
        shared.cancel()
        shared.informer.stop()

    async def wait_for_sync(self, timeout: float | None = None) -> None:
        """Wait for every informer asked for so far. `SyncTimeout` says which lag, and why."""
        informers = [shared.informer for shared in self._shared.values()]
        await wait_for_all(informers, timeout)
        if self.host.failure is not None:
            raise self.host.failure
        if not self._open:
            raise InformerStopped("the SharedInformerFactory is not running")

    def problems(self) -> list[str]:
        """A line for each informer that is not following the server; empty when all is well."""
        return list(filter(None, (shared.informer.problem for shared in self._shared.values())))
