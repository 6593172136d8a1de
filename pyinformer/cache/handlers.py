"""An informer's handlers."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from pyinformer.api import DecodeError, Resource

log = logging.getLogger("pyinformer.cache")

T = TypeVar("T", bound=Resource)


class Handler(Generic[T]):
    """A registered handler. `add_handler` returns it, and `remove_handler` takes it."""

    __slots__ = ("_on_add", "_on_delete", "_on_initial", "_on_update", "_resync", "_timer")

    def __init__(
        self,
        on_add: Callable[[T], object] | None,
        on_update: Callable[[T, T], object] | None,
        on_delete: Callable[[T], object] | None,
        on_initial: Callable[[T], object] | None,
        resync: float | None,
    ) -> None:
        if any(map(inspect.iscoroutinefunction, (on_add, on_update, on_delete, on_initial))):
            raise TypeError("a handler is a plain function; for async code use informer.events()")
        if resync is not None and not resync > 0:
            raise ValueError("resync must be a positive number of seconds")
        self._on_add = on_add
        self._on_update = on_update
        self._on_delete = on_delete
        self._on_initial = on_initial or on_add
        self._resync = resync
        self._timer: asyncio.TimerHandle | None = None

    def _deactivate(self) -> None:
        self._on_add = self._on_update = self._on_delete = self._on_initial = self._resync = None
        if self._timer is not None:
            self._timer.cancel()


def notify(
    handlers: tuple[Handler[T], ...], old: T | None, new: T | None, initial: bool = False
) -> None:
    """Calls each handler with one change. An error is logged, and the other handlers still run."""
    for handler in handlers:
        try:
            if new is None:
                if handler._on_delete is not None and old is not None:
                    handler._on_delete(old)
            elif old is not None:
                if handler._on_update is not None:
                    handler._on_update(old, new)
            elif (on_add := handler._on_initial if initial else handler._on_add) is not None:
                on_add(new)
        except DecodeError as error:
            log.error("a handler failed on %r: %s", new or old, error)
        # A plain function cannot be cancelled, so a CancelledError is an ordinary failure.
        except (Exception, asyncio.CancelledError):
            log.exception("a handler failed on %r", new or old)
