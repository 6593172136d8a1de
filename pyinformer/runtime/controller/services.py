"""The unit of work that `Manager(around=...)` sees."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Attempt:
    """One reconcile, or what a background task does within `ctx.attempt`."""

    controller: str
    """The name of the controller or task."""
    key: str
    again: Callable[[], None] | None = None
    """Has it done once more, soon. None for work that keeps a schedule of its own."""


Around = Callable[[Attempt], AbstractAsyncContextManager[object]]
