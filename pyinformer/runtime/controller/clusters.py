"""`ctx.clusters`: how one reconcile reaches other clusters."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio

from pyinformer.client import Client
from pyinformer.runtime.cluster.terms import Admitted, Term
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

    If one that the reconcile has used becomes unavailable, the reconcile is cancelled and runs
    again without it.
    """

    def __init__(
        self, links: Mapping[str, Link], context_for: Callable[[Link, Client], "Context"]
    ) -> None:
        self._links = dict(links)
        self._context_for = context_for
        self._used: dict[str, tuple[Link, Term, Context]] = {}
        self._scope: anyio.CancelScope | None = None
        self._finishers: list[Callable[[], None]] = []

    def _admitted(self, name: str) -> Admitted | None:
        admitted = self._links[name].admitted
        return None if admitted is None or admitted.term.is_ending else admitted

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._links if name in self._used or self._admitted(name))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return any(name == each for each in self)

    def __getitem__(self, name: str) -> "Context":
        if name not in self._used:
            if name not in self._links:
                raise KeyError(f"this controller reaches no cluster {name!r}")
            if (admitted := self._admitted(name)) is None:
                raise ClusterUnavailable(name)
            link = self._links[name]
            self._used[name] = link, admitted.term, self._context_for(link, admitted.client)
            if self._scope is not None:
                self._finishers.append(admitted.term.begin_work(self._scope.cancel))
        return self._used[name][2]

    @property
    def unavailable(self) -> list[str]:
        """The clusters that have been added, but are left out for now."""
        available = set(self)
        return [name for name in self._links if name not in available]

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

        async with anyio.create_task_group() as group:
            for name, ctx in self.items():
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
