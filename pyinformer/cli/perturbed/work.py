"""What a manager's traffic cannot show: the reconciles under way, and the keys that await a timer.

A reconcile may come at any time, so ending a timer early changes nothing for a sound operator. It
spares the test from waiting out a backoff or a `requeue_after`, however long that is.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, closing, nullcontext
from typing import Any
from unittest.mock import patch

from pyinformer.runtime.settings import Around, Attempt
from pyinformer.workqueue.delays import Delays

_TURN_SECONDS = 0.01


class Work:
    """From its creation on, it notes the timers of every work queue in the process."""

    def __init__(self, inner: Around | None) -> None:
        self._inner = inner
        self._running: set[object] = set()
        self._timers: dict[tuple[Delays[Any, Any], Hashable], tuple[float, int]] = {}
        self._clock = asyncio.get_running_loop().time
        self._schedule, cancel = Delays.schedule, Delays.cancel

        def schedule(delays: Delays[Any, Any], key: Hashable, delay: float, priority: int) -> None:
            now = self._clock()
            earlier, _ = self._timers.get((delays, key), (now, priority))
            due = min(earlier, now + delay) if earlier > now else now + delay
            self._timers[delays, key] = due, priority
            self._schedule(delays, key, delay, priority)

        def forget(delays: Delays[Any, Any], key: Hashable) -> None:
            self._timers.pop((delays, key), None)
            cancel(delays, key)

        patch.multiple(Delays, schedule=schedule, cancel=forget).start()

    @asynccontextmanager
    async def around(self, attempt: Attempt) -> AsyncIterator[None]:
        self._running.add(token := object())
        try:
            async with nullcontext() if self._inner is None else self._inner(attempt):
                yield
        finally:
            self._running.remove(token)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers with the seconds that are left on each timer, once the present work is done."""
        with closing(writer):
            if await reader.readline() == b"hurry\n":
                await self._finish()
                timers, self._timers = self._timers, {}
                for (delays, key), (due, priority) in timers.items():
                    if due > self._clock():
                        self._schedule(delays, key, 0, priority)
            await self._finish()
            left = {round(due - self._clock(), 1) for due, _ in self._timers.values()}
            writer.write(json.dumps([seconds for seconds in left if seconds > 0]).encode())

    async def _finish(self) -> None:
        await asyncio.sleep(_TURN_SECONDS)  # The workers take the keys that are due.
        present = set(self._running)
        while present & self._running:
            await asyncio.sleep(_TURN_SECONDS)
