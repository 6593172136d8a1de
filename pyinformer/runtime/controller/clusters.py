"""`ctx.clusters`: how one reconcile reaches other clusters."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio

from pyinformer.client import Client
from pyinformer.runtime.cluster.terms import Term
from pyinformer.runtime.controller.services import Link

if TYPE_CHECKING:
    from pyinformer.runtime.controller.context import Context

V = TypeVar("V")


class ClusterUnavailable(KeyError):
    """A cluster is down or slow, or its caches have not synced. Let it through: every object is
    reconciled again when the cluster is available."""

    def __str__(self) -> str:
        return f"the cluster {self.args[0]!r} is unavailable"


class Clusters(Mapping[str, "Context"]):
    """A context for each other cluster that is available, by name.

    The set does not change during a reconcile. If a cluster that the reconcile uses becomes
    unavailable, the reconcile is cancelled and runs again without it.
    """

    def __init__(
        self,
        names: Collection[str],
        links: Mapping[str, Link],
        context_for: Callable[[Link, Client], "Context"],
    ) -> None:
        self._current_names = names
        self._names = list(names)
        self._available = {
            name: (link, link.admitted)
            for name, link in links.items()
            if link.admitted is not None and not link.admitted.term.is_ending
        }
        self._context_for = context_for
        self._used: dict[str, tuple[Link, Term, Context]] = {}
        self._is_meant_for_all = False
        self._missed: str | None = None
        self._scope: anyio.CancelScope | None = None
        self._finishers: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[str]:
        self._is_meant_for_all = True
        return iter(self._available)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        if name not in self._available and isinstance(name, str) and name in self._names:
            self._missed = name
        return name in self._available

    def __getitem__(self, name: str) -> "Context":
        if name not in self._used:
            if name not in self._names and name not in self._available:
                raise KeyError(f"this controller reaches no cluster {name!r}")
            link, admitted = self._available.get(name, (None, None))
            if link is None or admitted is None or admitted.term.is_ending:
                self._missed = name
                raise ClusterUnavailable(name)
            self._used[name] = link, admitted.term, self._context_for(link, admitted.client)
            if self._scope is not None:
                self._finishers.append(admitted.term.begin_work(self._scope.cancel))
        return self._used[name][2]

    @property
    def unavailable(self) -> list[str]:
        """The clusters that have been added, but are left out for now."""
        return [name for name in self._names if name not in self._available]

    async def each(self, work: Callable[["Context"], Awaitable[V]]) -> dict[str, V]:
        """Run `work` with each cluster's context at once, and return the results by name.

        An error in one cluster stops no other. The first is raised once all have ended.
        """
        results: dict[str, V] = {}
        errors: dict[str, Exception] = {}

        async def run(name: str, ctx: "Context") -> None:
            try:
                results[name] = await work(ctx)
            except Exception as error:
                errors[name] = error

        contexts = dict(self)
        async with anyio.create_task_group() as group:
            for name, ctx in contexts.items():
                group.start_soon(run, name, ctx)
        for error in errors.values():
            error.add_note(f"The clusters that failed: {', '.join(errors)}")
            raise error
        return results


@contextmanager
def watching(clusters: Clusters) -> Iterator[None]:
    """Ends the block with `ClusterUnavailable` once a cluster that it has used is."""
    try:
        with anyio.CancelScope() as clusters._scope:
            yield
        if clusters._scope.cancelled_caught:
            lost = (name for name, (_, term, _) in clusters._used.items() if term.is_ending)
            raise ClusterUnavailable(next(lost))
    finally:
        clusters._scope = None
        for finish in clusters._finishers:
            finish()


def used(clusters: Clusters | None) -> list[tuple[Link, Term, "Context"]]:
    return [] if clusters is None else list(clusters._used.values())


def check_none_was_missed(clusters: Clusters) -> None:
    """A cluster that has been added since the reconcile began counts as missed too."""
    meant = clusters._current_names if clusters._is_meant_for_all else ()
    missed = (name for name in meant if name not in clusters._available)
    if name := clusters._missed or next(missed, None):
        raise ClusterUnavailable(name)
