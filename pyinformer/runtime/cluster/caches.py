"""The caches that one controller has declared."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from pyinformer.api import FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import Lister, SharedInformer
from pyinformer.client.paths import one_namespace

T = TypeVar("T", bound=Resource)

BY_CONTROLLER = "pyinformer.controller"


def controller_uid(obj: Resource) -> tuple[Hashable, ...]:
    reference = obj.controller_ref
    return () if reference is None else (reference.uid,)


@dataclass(frozen=True)
class Index(Generic[T]):
    """Makes `ctx.caches[kind].by_index(name, value)` work. Names are shared within a manager."""

    kind: type[T]
    name: str
    values: Callable[[T], Iterable[Hashable]]


@dataclass(frozen=True)
class CacheFilter:
    """Limits a manager's cache of `kind`. To its controllers, other objects do not exist.

    `namespace` takes the place of the manager's own.
    """

    kind: type[Resource]
    _: KW_ONLY
    namespace: str | None = None
    selector: SelectorLike = ""
    field_selector: FieldSelectorLike = ""

    def __post_init__(self) -> None:
        # A mistake shows where it was written, not when the manager starts.
        one_namespace(self.namespace)
        Selector(self.selector), FieldSelector(self.field_selector)


class Caches:
    """`caches[Pod]` is the read-only store of a kind. All have synced before anyone sees them."""

    def __init__(self, user: str, informers: Mapping[type[Any], SharedInformer[Any]]) -> None:
        self._user = user
        self._informers = informers

    def __getitem__(self, kind: type[T]) -> Lister[T]:
        try:
            return self._informers[kind]._indexer.lister
        except KeyError:
            raise LookupError(
                f"{self._user} has no cache of {kind.__name__}; add "
                f"reads=[{kind.__name__}] to it, or ask the server with ctx.client"
            ) from None

    def owned(self, kind: type[T], owner: Resource) -> list[T]:
        """The objects of `kind` whose controller is `owner`, from an index."""
        found = self[kind].by_index(BY_CONTROLLER, owner.uid)
        # A reference that was copied into another namespace does not point at this owner.
        return [obj for obj in found if owner.namespace in ("", obj.namespace)]
