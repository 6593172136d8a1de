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
    """A registered handler. `add_handler` returns it, and `remove_handler` takes it.

    Its members are internal.
    """

    __slots__ = ("on_add", "on_delete", "on_initial", "on_update", "resync", "timer")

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
        self.on_add = on_add
        self.on_update = on_update
        self.on_delete = on_delete
        self.on_initial = on_initial or on_add
        self.resync = resync
        self.timer: asyncio.TimerHandle | None = None

    def deactivate(self) -> None:
        """Internal: ends its calls and its resyncs."""
        self.on_add = self.on_update = self.on_delete = self.on_initial = self.resync = None
        if self.timer is not None:
            self.timer.cancel()


def notify(
    handlers: tuple[Handler[T], ...], old: T | None, new: T | None, initial: bool = False
) -> None:
    """Calls each handler with one change. An error is logged, and the other handlers still run."""
    for handler in handlers:
        try:
            if new is None:
                if handler.on_delete is not None and old is not None:
                    handler.on_delete(old)
            elif old is not None:
                if handler.on_update is not None:
                    handler.on_update(old, new)
            elif (on_add := handler.on_initial if initial else handler.on_add) is not None:
                on_add(new)
        except DecodeError as error:
            log.error("a handler failed on %r: %s", new or old, error)
        # A plain function cannot be cancelled, so a CancelledError is an ordinary failure.
        except (Exception, asyncio.CancelledError):
            log.exception("a handler failed on %r", new or old)
