"""Shared state that is opened before a manager's work begins and closed after it has ended."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Generic, TypeVar

import anyio

from pyinformer._async.task_host import TaskHost
from pyinformer.client import Client, KubernetesError

log = logging.getLogger("pyinformer.runtime")

V = TypeVar("V")


class NotOpen(RuntimeError):
    def __init__(self, lifespan: "Lifespan[Any]") -> None:
        super().__init__(f"{lifespan._function.__name__} is open only while its manager runs")
        self.lifespan = lifespan


class Lifespan(Generic[V]):
    """What `@manager.lifespan` makes of a generator."""

    def __init__(self, function: Callable[[Client], AsyncIterator[V]]) -> None:
        if not inspect.isasyncgenfunction(function):
            raise TypeError("a lifespan is an `async def` function with one `yield`")
        self._function = function
        self._held: list[V] = []

    def get(self) -> V:
        """What the generator has yielded."""
        if not self._held:
            raise NotOpen(self)
        return self._held[0]


@asynccontextmanager
async def opened(
    lifespans: Sequence[Lifespan[Any]],
    client: Client,
    closing_timeout: float,
    if_needed: Sequence[Lifespan[Any]] = (),
) -> AsyncIterator[TaskHost]:
    """Holds the lifespans open for the length of the block.

    They open and close in a task of their own. So they may hold cancel scopes, and the code after
    their `yield` runs even when the manager is cancelled. Those in `if_needed` open only if another
    asks for them.
    """
    are_open, may_close, are_closed = asyncio.Event(), asyncio.Event(), asyncio.Event()
    opening: anyio.CancelScope | None = None

    async def enter(
        stack: AsyncExitStack, lifespan: Lifespan[Any], spare: set[Lifespan[Any]]
    ) -> None:
        nonlocal opening
        while not (lifespan._held or may_close.is_set()):
            # A shutdown cancels only the one that is opening; the others close as usual.
            opening = stack.enter_context(anyio.CancelScope())
            manager = asynccontextmanager(lifespan._function)(client)
            try:
                lifespan._held.append(await stack.enter_async_context(manager))
            except NotOpen as error:
                if error.lifespan not in spare - {lifespan}:
                    raise
                await enter(stack, error.lifespan, spare - {lifespan})
            else:
                opening = None
                stack.callback(lifespan._held.clear)

    async def hold() -> None:
        try:
            async with AsyncExitStack() as stack:
                for lifespan in lifespans:
                    await enter(stack, lifespan, set(if_needed))
                are_open.set()
                await may_close.wait()
        finally:
            are_open.set()
            are_closed.set()

    async with TaskHost("the manager", (KubernetesError,)) as host:
        host.spawn(hold, "a lifespan")
        try:
            await are_open.wait()
            if are_closed.is_set():
                await host.wait()
            yield host
        finally:
            may_close.set()
            if opening is not None:
                opening.cancel()
            with anyio.move_on_after(closing_timeout, shield=True) as timeout:
                await are_closed.wait()
            if timeout.cancelled_caught:
                log.warning("cancelling a lifespan that took over %g s to close", closing_timeout)
