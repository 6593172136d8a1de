"""A manager's settings. There is one copy, which its cluster and its controllers refer to."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from typing import Any

from pyinformer.api import FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.kinds import same_kind
from pyinformer.api.selectors import SelectorLike
from pyinformer.client.paths import one_namespace

HOME = "home"
"""This names the cluster that a manager is started on, among those that are added to it."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One reconcile, or what a background task does within `ctx.attempt`."""

    controller: str
    """The name of the controller or task."""
    key: str
    again: Callable[[], None] | None = None
    """Requeues this key. It is None for work that keeps a schedule of its own."""


Around = Callable[[Attempt], AbstractAsyncContextManager[object]]


def check_namespace(namespace: str | None) -> None:
    """An unset variable must not widen a cache or a permission to every namespace."""
    one_namespace(namespace)
    if namespace == "":
        raise ValueError("the namespace is empty; for the default, leave namespace= out")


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
        # Parsing here reports a mistake at the line that made it, not when the manager starts.
        check_namespace(self.namespace)
        Selector(self.selector), FieldSelector(self.field_selector)


@dataclass(kw_only=True)
class ManagerSettings:
    """`Manager` describes each of these."""

    name: str
    clock: Callable[[], datetime]
    resync: float | None
    hold_timeout: float
    shutdown_timeout: float
    stall_limit: float
    gc_freeze: bool
    report_errors: bool
    namespaces: tuple[str, ...]
    """With neither these nor a selector, the manager follows every namespace."""
    namespace_selector: Selector | None
    cache_filters: tuple[CacheFilter, ...]
    around: Around | None
    on_reconcile: Callable[[Any, Any], None] | None = None
    """Is given the `Trace` and each `TraceEntry` as it is added. Only `pyinformer dev` sets it."""

    def filter_for(self, kind: type[Resource]) -> CacheFilter:
        """The filter for `kind`, which may be empty. One filter covers every version of a kind."""
        wanted = kind.resource_type
        found = (each for each in self.cache_filters if same_kind(each.kind.resource_type, wanted))
        return replace(next(found, CacheFilter(kind)), kind=kind)

    def namespaces_for(self, kind: type[Resource]) -> tuple[str, ...]:
        """The namespaces that the cache of `kind` is limited to by name, if it is."""
        own = self.filter_for(kind).namespace
        return (own,) if own else self.namespaces
