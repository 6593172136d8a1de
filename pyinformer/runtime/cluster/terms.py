"""The time for which work may go on with one shard or one cluster, and how that ends."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio

from pyinformer._async.thread_calls import ThreadCalls
from pyinformer.client import Client, KubernetesError

_CANCEL_SECONDS = 0.1


class TermOver(KubernetesError):
    """A write was not sent, since its shard or its cluster is no longer this process's."""


class _Work(NamedTuple):
    cancel: Callable[[], object]
    stop: Callable[[], object] | None


class Admitted(NamedTuple):
    term: "Term"
    client: Client
    """A controller's client, which sends no write once the term is over."""


class Term:
    """Keeps track of the work under way, so that `end` can wait for it."""

    def __init__(self, title: str, outer_fence: Callable[[], None] | None) -> None:
        self.title = title
        self.is_ending = False
        """Whether it is too late for new work to begin."""
        self._is_over = False
        self._outer_fence = outer_fence
        self._work: dict[object, _Work] = {}
        self._idle = asyncio.Event()

    def fence(self) -> None:
        """Raises once no write may be sent, such as by a task that a reconcile left behind."""
        if self._is_over:
            raise TermOver(f"no write is sent without {self.title}")
        if self._outer_fence is not None:
            self._outer_fence()

    def begin_work(
        self, cancel: Callable[[], object], stop: Callable[[], object] | None = None
    ) -> Callable[[], None]:
        """Returns the function to call when the work has finished.

        `stop` is called when the term begins to end, and `cancel` when the time for that is up.
        """
        self._work[token := object()] = _Work(cancel, stop)

        def finish() -> None:
            del self._work[token]
            if self.is_ending and not self._work:
                self._idle.set()

        return finish

    @contextmanager
    def working(self, threads: ThreadCalls | None = None) -> Iterator[None]:
        """Marks a `with` block as work, and the `threads` that it leaves running.

        If `end` cancels it, the block ends with no error.
        """
        with anyio.CancelScope() as scope:
            finish = self.begin_work(scope.cancel)
            try:
                yield
            finally:
                if threads:
                    threads.when_ended(finish)
                else:
                    finish()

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
