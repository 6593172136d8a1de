"""Gates, which give the right to work on a key.

A `Gate` by itself is always open. Others are open under a Lease, for a part of the keys, while a
cluster answers, or once caches are fit for use. `Both` combines any two, and whoever does the work
asks only `admit`. A right that can end while the manager runs is a `Term`.
"""

import asyncio
import itertools
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import anyio
import msgspec

from pyinformer.client import KubernetesError
from pyinformer.client.hooks import Fence

_CANCEL_SECONDS = 0.1

next_moment = itertools.count(1).__next__
"""Moments order the beginnings of rights and of the lists that catch up with them."""


class TermOver(KubernetesError):
    """A write was not sent, since the right to make it has ended."""


class _Work(NamedTuple):
    cancel: Callable[[], object]
    stop: Callable[[], object] | None


class Term:
    """A right that can end. It keeps track of the work under way, so that `end` can wait for it."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.is_ending = False
        """Whether it is too late for new work to begin."""
        self._is_over = False
        self._work: dict[object, _Work] = {}
        self._idle = asyncio.Event()

    def fence(self) -> None:
        """Raises once no write may be sent, such as by a task that a reconcile left behind."""
        if self._is_over:
            raise TermOver(f"no write is sent without {self.title}")

    async def end(self, timeout: float) -> None:
        """Gives the work `timeout` seconds to finish, then cancels it and waits for its end."""
        self.is_ending = True
        for work in list(self._work.values()):
            if work.stop is not None:
                work.stop()
        await self._wait_until_idle(timeout)
        self._is_over = True
        while self._work:
            for work in list(self._work.values()):
                work.cancel()
            await self._wait_until_idle(_CANCEL_SECONDS)

    async def _wait_until_idle(self, timeout: float) -> None:
        if self._work and timeout > 0:
            with anyio.move_on_after(timeout):
                await self._idle.wait()


_is_ending = attrgetter("is_ending")


class Permit(msgspec.Struct, frozen=True):
    """The right to work on a key. Keys that are admitted by the same rights get equal permits."""

    since: int = 0
    """Until this moment, someone else may have been at work. It is 0 if no cache is that old."""
    terms: tuple[Term, ...] = ()

    def begin_work(
        self, cancel: Callable[[], object], stop: Callable[[], object] | None = None
    ) -> Callable[[], None]:
        """Returns the function to call when the work has finished. No term ends before that.

        `stop` is called when a term begins to end, and `cancel` when the time for that is up.
        """
        token = object()
        for term in self.terms:
            term._work[token] = _Work(cancel, stop)

        def finish() -> None:
            for term in self.terms:
                del term._work[token]
                if term.is_ending and not term._work:
                    term._idle.set()

        return finish

    @property
    def is_ending(self) -> bool:
        return True in map(_is_ending, self.terms)


ALWAYS = Permit()


class Gate:
    """This one is always open. A subclass overrides `permit_for` and `permits`."""

    def __init__(self, fences: tuple[Fence, ...] = ()) -> None:
        self.fences = fences
        """These hold for every write behind the gate, whichever key it is for."""
        self._opened = asyncio.Event()

    def admit(self, key: str) -> Permit | None:
        """The right to begin work on `key` now, or None."""
        permit = self.permit_for(key)
        return None if permit is None or (permit.terms and permit.is_ending) else permit

    def permit_for(self, key: str) -> Permit | None:
        """Unlike `admit`, this still gives a permit that is ending, to work that is under way."""
        return ALWAYS

    def permits(self) -> list[Permit]:
        """All that `permit_for` gives now, for any key."""
        return [ALWAYS]

    def openings(self) -> list[asyncio.Event]:
        """One of these is set when the gate next has a new permit."""
        return [self._opened]

    def announce_opening(self) -> None:
        self._opened.set()
        self._opened = asyncio.Event()


class Switch(Gate):
    """It is open for all keys or for none, and is closed at first."""

    permit: Permit | None = None

    def open(self, *terms: Term, is_before_any_list: bool = False) -> None:
        """With no term, it stays open for as long as the manager runs."""
        self.permit = Permit(0 if is_before_any_list else next_moment(), terms)
        self.announce_opening()

    def permit_for(self, key: str) -> Permit | None:
        return self.permit

    def permits(self) -> list[Permit]:
        return [] if self.permit is None else [self.permit]


def _joined(first: Permit, second: Permit) -> Permit:
    return Permit(max(first.since, second.since), first.terms + second.terms)


class Both(Gate):
    """It is open for the keys that two gates are open for."""

    def __init__(self, first: Gate, second: Gate) -> None:
        super().__init__(first.fences + second.fences)
        self._first, self._second = first, second

    def permit_for(self, key: str) -> Permit | None:
        first, second = self._first.permit_for(key), self._second.permit_for(key)
        return None if first is None or second is None else _joined(first, second)

    def permits(self) -> list[Permit]:
        return [_joined(a, b) for b in self._second.permits() for a in self._first.permits()]

    def openings(self) -> list[asyncio.Event]:
        return self._first.openings() + self._second.openings()
