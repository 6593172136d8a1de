"""The workers of one loop, and the rule that keeps one namespace from occupying them all.

Namespaces take turns, and a worker passes over those that have their limit of keys under way. For
a regular worker that limit is `per_namespace`, if there is one. For a reserve worker it is one, and
reserve workers run only while every regular one is stuck.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NoReturn

import anyio

from pyinformer._async.pacing import Pacer
from pyinformer.runtime.controller.loop.queue import MeteredQueue
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.observe.stalls import where_it_waits
from pyinformer.workqueue import ShutDown

Take = Callable[[], Awaitable[str | None]]
"""Gives a worker its next key, which it must `give_back`, or None when it is to end."""

_STUCK_SECONDS = 0.25
_HANG_SECONDS, _CROWDED_HANG_SECONDS = 30, 5
"""A reconcile is logged after this long, and sooner if every worker is occupied."""


class WorkerPool:
    def __init__(
        self,
        services: Services,
        queue: MeteredQueue,
        size: int,
        reserve: int = 0,
        per_namespace: int | None = None,
    ) -> None:
        self.size = size
        self.busy: dict[str, str] = {}
        """The namespace of each key that a worker has."""
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}
        self._services = services
        self._queue = queue
        # A single worker may be counted on to process one key at a time.
        self._reserve = reserve if size > 1 else 0
        self._per_namespace = per_namespace
        self._keys_taken = 0
        self._is_stopping = False
        self._all_busy, self._all_idle = asyncio.Event(), asyncio.Event()
        self._first_key: asyncio.Future[None] | None = None
        """The check for hangs waits for this while no worker is busy."""

    async def run(self, work: Callable[[Take], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` as each worker, until it is cancelled."""
        title = self._services.title
        async with anyio.create_task_group() as group:
            for _ in range(self.size):
                take = (
                    partial(self._take_below_limit, Pacer()) if self._per_namespace else self._take
                )
                group.start_soon(work, take, name=f"a worker of {title}")
            group.start_soon(self._log_hangs, name=f"the hangs of {title}")
            while self._reserve:
                await self._all_busy.wait()
                taken = self._keys_taken
                await asyncio.sleep(_STUCK_SECONDS)
                room = self.size + self._reserve - len(self.busy)
                for _ in range(min(room, len(self._queue)) if taken == self._keys_taken else 0):
                    take = partial(self._take_while_stuck, taken, Pacer())
                    group.start_soon(work, take, name=f"a reserve worker of {title}")

    async def _take(self) -> str | None:
        try:
            key = await self._queue.get()
        except ShutDown:
            return None
        self._keys_taken += 1
        return None if self._is_stopping else self._occupy(key)

    async def _take_below_limit(self, pacer: Pacer) -> str | None:
        if pacer.due():
            await pacer.pause()
        while not self._is_stopping:
            if (key := self._take_below(self._per_namespace or 0)) is not None:
                return key
            await self._queue.wait_for_more()
        return None

    async def _take_while_stuck(self, taken: int, pacer: Pacer) -> str | None:
        if pacer.due():
            await pacer.pause()
        is_stuck = taken == self._keys_taken and self._all_busy.is_set()
        return self._take_below(1) if is_stuck and not self._is_stopping else None

    def _take_below(self, limit: int) -> str | None:
        full: list[str] = []
        if len(self.busy) >= limit:
            full = [name for name, keys in Counter(self.busy.values()).items() if keys >= limit]
        return None if (key := self._queue.get_outside(full)) is None else self._occupy(key)

    def _occupy(self, key: str) -> str:
        self.busy[key], self._tasks[key] = self._queue.namespace_of(key), asyncio.current_task()
        if len(self.busy) == self.size:
            self._all_busy.set()
        if self._first_key is not None:
            waiter, self._first_key = self._first_key, None
            if not waiter.done():
                waiter.set_result(None)
        return key

    def give_back(self, key: str) -> None:
        del self.busy[key], self._tasks[key]
        if len(self.busy) == self.size - 1:
            self._all_busy.clear()
        if self._is_stopping and not self.busy:
            self._all_idle.set()

    def stop(self) -> None:
        """Lets the workers take no further key."""
        self._is_stopping = True
        self._queue.shut_down()

    async def finish(self) -> None:
        """After `stop`, waits for the keys that are being processed."""
        if self.busy:
            await self._all_idle.wait()

    async def _log_hangs(self) -> NoReturn:
        clock, logged = asyncio.get_running_loop().time, set[tuple[str, float]]()
        while True:
            if not self.busy:  # Most of a large manager's loops are idle most of the time.
                self._first_key = asyncio.get_running_loop().create_future()
                await self._first_key
            await asyncio.sleep(_CROWDED_HANG_SECONDS / 2)
            limit = _CROWDED_HANG_SECONDS if self._all_busy.is_set() else _HANG_SECONDS
            running = {(key, self._queue.in_progress[key].taken_at) for key in self.busy}
            logged &= running
            for key, began in running - logged:
                task = self._tasks[key]
                if task and clock() - began > limit and (where := where_it_waits(task)):
                    logged.add((key, began))
                    text = "the reconcile has been running for %.0f s, and waits at %s"
                    self._services.log_for(key).warning(text, clock() - began, where)
