"""A task group that can be opened in one task and closed in another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Self

import anyio
from anyio.abc import TaskGroup

log = logging.getLogger("pyinformer")


class _NoStrayCancellation:
    def __enter__(self) -> None:
        pass

    def __exit__(self, exc_type: object, error: BaseException | None, tb: object) -> None:
        if isinstance(error, asyncio.CancelledError):
            task = asyncio.current_task()
            # A stray cancellation would silently end the whole task group.
            if task is not None and not task.cancelling():
                raise RuntimeError("it awaited something that was cancelled") from error


no_stray_cancellation = _NoStrayCancellation()
"""Turns a `CancelledError` into a `RuntimeError`, unless this task itself was cancelled."""


class TaskHost:
    """Keeps an anyio task group in a task of its own, since a cancel scope cannot change tasks.

    A task that raises is logged at once and ends all the others. `wait` then raises its error,
    and so does leaving the block. An error of a type in `expected` is logged without a traceback.
    """

    def __init__(self, name: str, expected: tuple[type[Exception], ...] = ()) -> None:
        self._expected = expected
        self._name = name
        self._group: TaskGroup | None = None
        self.failure: Exception | None = None
        """The error of the first task that failed."""

    async def __aenter__(self) -> Self:
        if self._group is not None:
            raise RuntimeError(f"{self._name} is already running")
        self.failure = None
        opened = asyncio.Event()
        self._task = asyncio.create_task(self._host(opened), name=self._name)
        try:
            await opened.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return self

    async def _host(self, opened: asyncio.Event) -> None:
        try:
            async with anyio.create_task_group() as self._group:
                opened.set()
                await anyio.sleep_forever()
        finally:
            self._group = None

    def cancel(self) -> None:
        """Cancels every task, without waiting for any."""
        if self._group is not None:
            self._group.cancel_scope.cancel()

    async def __aexit__(self, exc_type: object, exc: BaseException | None, tb: object) -> None:
        self.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])
        if self.failure is not None and exc is None:
            raise self.failure

    def spawn(self, work: Callable[[], Awaitable[object]], name: str) -> Callable[[], None]:
        """Start `work`, and return a function that cancels it."""
        if self._group is None:
            raise RuntimeError(f"{self._name} is not running") from self.failure
        group, scope = self._group, anyio.CancelScope()

        async def run() -> None:
            try:
                with scope, no_stray_cancellation:
                    await work()
            except Exception as error:
                trace = None if isinstance(error, self._expected) else error
                log.error("%s failed, which stops %s: %s", name, self._name, error, exc_info=trace)
                self.failure = self.failure or error
                group.cancel_scope.cancel()

        group.start_soon(run, name=name)
        return scope.cancel

    async def wait(self) -> None:
        """Returns when the host is closed, or raises the error of the task that failed."""
        await asyncio.wait([self._task])
        if self.failure is not None:
            raise self.failure
