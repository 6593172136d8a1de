"""Knowing which calls a piece of work has running in threads.

Cancelling a task that awaits `asyncio.to_thread` leaves the thread running. Whatever excludes
others from that work, such as a key or a Lease, must be held until the call has really ended.
asyncio and anyio offer no hook for that, so `track_thread_calls` wraps the one method through which
each of them starts such a call. Outside tracked work, the wrappers only pass it on.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from anyio.lowlevel import current_token

log = logging.getLogger("pyinformer.runtime")

_POLL_SECONDS = 0.02
_FULL_SECONDS, _WARNING_INTERVAL = 1, 60
_LARGER_POOL = {
    "asyncio": "loop.set_default_executor(ThreadPoolExecutor(100))",
    "anyio": "anyio.to_thread.current_default_thread_limiter().total_tokens = 100",
}

_warned_at: WeakKeyDictionary[asyncio.AbstractEventLoop, float] = WeakKeyDictionary()

current_calls: ContextVar["ThreadCalls | None"] = ContextVar("current_calls", default=None)
"""The work to which a call that is started now belongs."""

end_process: ContextVar[Callable[[str], None] | None] = ContextVar("end_process", default=None)
"""A command sets this. It is the only way to stop a call, and is given the reason."""


class ThreadCalls:
    """The unfinished calls of one piece of work. They are also those of `parent`."""

    __slots__ = ("_parent", "_running")

    def __init__(self, parent: "ThreadCalls | None" = None) -> None:
        self._parent = parent
        self._running: set[Future[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def add(self, call: Future[Any]) -> None:
        self._running.add(call)
        call.add_done_callback(self._running.discard)
        if self._parent is not None:
            self._parent.add(call)

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Calls back once the calls that are running now have ended, or at once without any."""
        calls = self._running.copy()

        def check() -> None:
            # A thread cannot be told to call back safely, since the loop may have closed by then.
            if all(call.done() for call in calls):
                callback()
            else:
                asyncio.get_running_loop().call_later(_POLL_SECONDS, check)

        check()

    async def wait(self, unless: Callable[[], object] = bool) -> None:
        """Waits for the calls that are running now, or until `unless` is true."""
        for call in self._running.copy():
            while not (call.done() or unless()):
                await asyncio.sleep(_POLL_SECONDS)


ALL_CALLS = ThreadCalls()
"""The calls of every manager in the process."""


class _Call:
    """A call that waits for a thread of a pool that gives no handle on it."""

    def __init__(self, owner: ThreadCalls, pool: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._ended = Future[None]()
        self._timer = asyncio.get_running_loop().call_later(_FULL_SECONDS, self._warn, pool)
        owner.add(self._ended)

    def __call__(self, *args: object) -> Any:
        if not self._ended.set_running_or_notify_cancel():
            raise CancelledError
        try:
            return self._function(*args)
        finally:
            self._ended.set_result(None)

    def stop_waiting(self, _: object = None) -> None:
        """A call that has not begun by now never will."""
        self._timer.cancel()
        self._ended.cancel()

    def _warn(self, pool: str) -> None:
        loop, has_begun = asyncio.get_running_loop(), self._ended.running() or self._ended.done()
        if not has_begun and loop.time() > _warned_at.get(loop, -math.inf) + _WARNING_INTERVAL:
            _warned_at[loop] = loop.time()
            text = "%s's thread pool is full, so blocking calls wait; for a larger one, use %s"
            log.warning(text, pool, _LARGER_POOL[pool])


def _run_in_executor(
    original: Callable[..., asyncio.Future[Any]],
    executor: Executor | None,
    func: Callable[..., Any],
    *args: object,
) -> asyncio.Future[Any]:
    if (owner := current_calls.get()) is None:
        return original(executor, func, *args)
    if executor is not None:
        owner.add(submitted := executor.submit(func, *args))
        return asyncio.wrap_future(submitted)
    call = _Call(owner, "asyncio", func)
    try:
        result = original(None, call, *args)
    except BaseException:
        call.stop_waiting()
        raise
    result.add_done_callback(call.stop_waiting)
    return result


async def _run_sync(
    original: Callable[..., Any], func: Callable[..., Any], *args: object, **options: object
) -> Any:
    if (owner := current_calls.get()) is None:
        return await original(func, *args, **options)
    call = _Call(owner, "anyio", func)
    try:
        return await original(call, *args, **options)
    finally:
        call.stop_waiting()


def track_thread_calls() -> None:
    """Makes `current_calls` work on the running loop, whose own executor stays in use."""
    for target, name, wrapper in (
        (asyncio.get_running_loop(), "run_in_executor", _run_in_executor),
        (current_token().backend_class, "run_sync_in_worker_thread", _run_sync),
    ):
        if getattr(original := getattr(target, name), "func", None) is not wrapper:
            setattr(target, name, partial(wrapper, original))
