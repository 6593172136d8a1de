"""A second event loop, which renews the Lease and answers probes while the first is blocked."""

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self, TypeVar

import anyio

V = TypeVar("V")


async def call_on(loop: asyncio.AbstractEventLoop, function: Callable[[], V]) -> V:
    """Calls `function` on another thread's loop. Cancelling does not wait for that loop."""
    result = concurrent.futures.Future[V]()

    def call() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    loop.call_soon_threadsafe(call)
    return await asyncio.wrap_future(result)


class SideLoop:
    """An event loop in a thread of its own, for the length of an `async with` block."""

    async def __aenter__(self) -> Self:
        made = concurrent.futures.Future[asyncio.AbstractEventLoop]()
        self._ended = concurrent.futures.Future[None]()
        self._stop = concurrent.futures.Future[None]()

        async def idle() -> None:
            made.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(self._stop)

        def main() -> None:
            try:
                # This is never uvloop, whose clock stands still within one turn of the loop.
                with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                    runner.run(idle())
            except BaseException as error:
                (self._ended if made.done() else made).set_exception(error)
            else:
                self._ended.set_result(None)

        threading.Thread(target=main, name="pyinformer-side-loop", daemon=True).start()
        try:
            self._loop = await asyncio.shield(asyncio.wrap_future(made))
        except asyncio.CancelledError:
            self._stop.set_result(None)
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._stop.set_result(None)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.wrap_future(self._ended))

    async def run(self, work: Coroutine[Any, Any, V]) -> V:
        """Runs `work` on this loop. A cancelled caller cancels `work` and waits for it to end."""
        ended = concurrent.futures.Future[asyncio.Task[V]]()
        tasks: list[asyncio.Task[V]] = []

        def start() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(ended.set_result)

        self._loop.call_soon_threadsafe(start)
        end = asyncio.wrap_future(ended)
        try:
            await asyncio.shield(end)
        except asyncio.CancelledError:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            with anyio.CancelScope(shield=True):
                task = await asyncio.shield(end)
            if not task.cancelled():
                task.exception()  # The caller sees the cancellation instead of this error.
            raise
        return end.result().result()

    @asynccontextmanager
    async def entered(self, context: AbstractAsyncContextManager[V]) -> AsyncIterator[V]:
        """`context` is entered and left on this loop, though not in one task."""
        value = await self.run(context.__aenter__())
        try:
            yield value
        finally:
            with anyio.CancelScope(shield=True):
                await self.run(context.__aexit__(None, None, None))
