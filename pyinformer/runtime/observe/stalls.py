"""Noticing from another thread that the event loop is blocked, and naming what blocks it."""

import asyncio
import contextvars
import gc
import inspect
import logging
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile
from time import monotonic
from types import FrameType
from typing import NamedTuple, NoReturn

from pyinformer.runtime.observe.logs import working_on
from pyinformer.runtime.observe.metrics import Metrics

log = logging.getLogger("pyinformer.stalls")

_CHECK_SECONDS = 0.1
_SAMPLE_SECONDS = 0.05
_DEBUG_SECONDS, _WARNING_SECONDS, _ONGOING_SECONDS = 0.1, 1, 5
_MAX_FRAMES = 6
_FRAMEWORK_PACKAGES = {"pyinformer", "anyio", "uvloop", *sys.stdlib_module_names}


class _Culprit(NamedTuple):
    controller: str
    key: str
    lines: tuple[str, ...]
    """The stack, from the async function that made the blocking call down to that call."""

    def __str__(self) -> str:
        who = f"by {self.controller!r} " if self.controller else ""
        return f"{who}{f'on {self.key!r} ' if self.key else ''}at {' > '.join(self.lines)}"


def _is_async(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


def _own_lines(stack: Iterable[FrameType]) -> tuple[str, ...]:
    """A task's frames from the program's innermost async function on, without the frameworks'."""
    own = [
        frame
        for frame in dropwhile(lambda frame: not _is_async(frame), stack)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORK_PACKAGES
    ]
    first = max((n for n, frame in enumerate(own) if _is_async(frame)), default=0)
    return tuple(map(_line, own[first : first + _MAX_FRAMES]))


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"


def _lines(innermost: FrameType) -> tuple[str, ...]:
    stack = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    return _own_lines(stack) or (_line(innermost),)


def where_it_waits(task: asyncio.Task[object]) -> str:
    """Each line of the program at which the task is suspended, from the outermost inwards."""
    lines: list[str] = []
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        lines += _own_lines([frame])
        awaited = getattr(awaited, "cr_await", None)
    return " > ".join(lines[:_MAX_FRAMES])


def _work_of(task: asyncio.Task[object] | None) -> tuple[str, str]:
    # Python 3.11 has no `Task.get_context`.
    contexts = (each for each in gc.get_referents(task) if isinstance(each, contextvars.Context))
    work = next(contexts, contextvars.Context()).get(working_on)
    controller, key = work or ("", "")
    return controller, key or ""


class StallMonitor:
    """Create it on the loop that it is to watch, and await `run` on another thread's loop."""

    def __init__(self, metrics: Metrics, limit: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._metrics = metrics
        self._limit = limit
        self._waiting_since: float | None = None
        self._last_turn = 0.0

    @property
    def problem(self) -> str | None:
        """A message while the loop has been blocked for longer than the limit, or else None."""
        since = self._waiting_since
        if since is None or self._last_turn >= since or monotonic() - since < self._limit:
            return None
        return f"the event loop has been blocked for over {self._limit:g} s"

    async def run(self) -> NoReturn:
        """Keeps asking the loop for a turn, and samples its stack while a turn is overdue."""
        while True:
            began = monotonic()
            self._loop.call_soon_threadsafe(self._note_turn)
            self._waiting_since = began
            try:
                samples = await self._sample_until_a_turn(began)
            finally:
                self._waiting_since = None
            if samples:
                self._report(self._last_turn - began, _commonest(samples))

    def _note_turn(self) -> None:
        self._last_turn = monotonic()

    async def _sample_until_a_turn(self, began: float) -> Counter[_Culprit]:
        samples, has_warned = Counter[_Culprit](), False
        await asyncio.sleep(_CHECK_SECONDS)
        while self._last_turn < began:
            if frame := sys._current_frames().get(self._thread):
                work = _work_of(asyncio.current_task(self._loop))
                samples[_Culprit(*work, _lines(frame))] += 1
            if samples and not has_warned and monotonic() - began > _ONGOING_SECONDS:
                has_warned = True
                _log(logging.WARNING, "has been", _ONGOING_SECONDS, _commonest(samples))
            await asyncio.sleep(_SAMPLE_SECONDS)
        return samples

    def _report(self, seconds: float, culprit: _Culprit) -> None:
        if seconds >= _WARNING_SECONDS:
            self._metrics.note_stall(culprit.controller, culprit.key, culprit.lines[0], seconds)
            _log(logging.WARNING, "was", seconds, culprit)
        elif seconds >= _DEBUG_SECONDS:
            _log(logging.DEBUG, "was", seconds, culprit)


def _commonest(samples: Counter[_Culprit]) -> _Culprit:
    return samples.most_common(1)[0][0]


def _log(level: int, tense: str, seconds: float, culprit: _Culprit) -> None:
    text = "the event loop %s blocked for %.2f s %s"
    extra = {"controller": culprit.controller or None, "key": culprit.key or None}
    log.log(level, text, tense, seconds, culprit, extra=extra)
