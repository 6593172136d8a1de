"""A manager's settings. There is one copy, which its cluster and its controllers refer to."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from pyinformer.api import FieldSelector, Resource, Selector
from pyinformer.api.field_selectors import FieldSelectorLike
from pyinformer.api.kinds import same_kind
from pyinformer.api.selectors import SelectorLike
from pyinformer.client.paths import one_namespace
from pyinformer.runtime.checks import (
    check_namespace,
    check_periods,
    checked_kind,
    checked_name,
    checked_namespace,
    checked_namespace_selector,
)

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


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(eq=False)
class ManagerSettings:
    """The options of `Manager` that its clusters and controllers need. Times are in seconds."""

    name: str
    _: KW_ONLY
    namespace: InitVar[str | None] = None
    """This, `namespaces` or `namespace_selector` limits all caches."""
    namespaces: Sequence[str] | None = None
    namespace_selector: SelectorLike | None = None
    caches: Sequence[CacheFilter] = ()
    """Each of these limits the cache of one kind."""
    resync: float | None = None
    """Every object is reconciled again this often."""
    hold_timeout: float = 300
    """This limits how long a key waits for the caches to show its writes."""
    shutdown_timeout: float = 10
    """Reconciles that are under way get this long to finish."""
    stall_limit: float = 120
    """A loop that is blocked this long makes the manager unhealthy, and lets its Lease expire."""
    report_errors: bool = True
    """This is the default of that option for the controllers and daemons."""
    around: Around | None = None
    """Each reconcile runs within the async context manager that this gives for its `Attempt`.
    If that swallows an error, the reconcile counts as done."""
    clock: Callable[[], datetime] = utc_now
    gc_freeze: bool = False
    """This is as for `SharedInformerFactory`."""
    on_reconcile: Callable[[Any, Any], None] | None = field(default=None, init=False)
    """`pyinformer dev` sets this, and is given the `Trace` and each new `TraceEntry`."""

    def __post_init__(self, namespace: str | None) -> None:
        checked_name(self.name, "manager")
        check_periods(
            resync=self.resync, hold_timeout=self.hold_timeout, stall_limit=self.stall_limit
        )
        self.caches = tuple(self.caches)
        filtered = [checked_kind(each.kind).resource_type for each in self.caches]
        if len({(kind.group, kind.kind) for kind in filtered}) < len(filtered):
            raise ValueError("a manager has one cache of each kind, so one CacheFilter for each")
        self.limit_to(namespace, self.namespaces, self.namespace_selector)

    def limit_to(
        self, namespace: str | None, namespaces: Sequence[str] | None, selector: SelectorLike | None
    ) -> None:
        """Sets the namespaces that the manager follows, from at most one of three forms."""
        if not isinstance(namespace, str | None):
            raise TypeError("namespace= takes one namespace; for several, pass namespaces=")
        one_namespace(namespace)
        if namespace == "":
            raise ValueError("namespace is empty; for every namespace, leave it out")
        if sum(each is not None for each in (namespace, namespaces, selector)) > 1:
            raise ValueError("give only one of namespace, namespaces and namespace_selector")
        if isinstance(namespaces, str):
            raise ValueError('namespaces is a list that is not empty, such as ["shop", "blog"]')
        named = [*(namespaces or ())] if namespace is None else [namespace]
        if namespaces is not None and not named:
            raise ValueError("namespaces is a list that is not empty; for all, leave it out")
        self.namespaces = tuple(dict.fromkeys(map(checked_namespace, named)))
        self.namespace_selector = None if selector is None else checked_namespace_selector(selector)

    def filter_for(self, kind: type[Resource]) -> CacheFilter:
        """The filter for `kind`, which may be empty. One filter covers every version of a kind."""
        wanted = kind.resource_type
        found = (each for each in self.caches if same_kind(each.kind.resource_type, wanted))
        return replace(next(found, CacheFilter(kind)), kind=kind)

    def namespaces_for(self, kind: type[Resource]) -> tuple[str, ...]:
        """The namespaces that the cache of `kind` is limited to by name, if it is."""
        own = self.filter_for(kind).namespace
        return (own,) if own else tuple(self.namespaces or ())
