"""Which writes are still wanted. Only a later attempt settles that; time alone never does."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kcm.shadow.writes import Write, write_of
from pyinformer.client import ReadOnlyError
from pyinformer.runtime import Attempt

log = logging.getLogger("pyinformer.kcm.shadow")


@dataclass(slots=True)
class Wish:
    """A write that every attempt at one key has asked for since `since`."""

    controller: str
    again: Callable[[], None] | None
    write: Write
    since: float
    is_outstanding: bool = False

    def __str__(self) -> str:
        return f"{self.controller} would {self.write}"


@dataclass(slots=True)
class _Refusals:
    """Of one attempt. Those after the first may only tell of its failure, so start no wish."""

    earlier: Wish | None
    first: ReadOnlyError | None = None
    repeated: ReadOnlyError | None = None


_under_way: ContextVar[_Refusals | None] = ContextVar("refusals", default=None)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """A log filter. What a controller says of a refused write is no news."""
    if record.name == log.name or record.levelno <= logging.DEBUG:
        return True
    refusals, arguments = _under_way.get(), record.args or ()
    was_refused = refusals is not None and refusals.first is not None
    return not was_refused and not any(isinstance(each, ReadOnlyError) for each in arguments)


class Ledger:
    """Holds at most one wish for each controller and key, and nothing of an object's contents."""

    def __init__(self, patience: float, fields: Callable[[ReadOnlyError], Awaitable[str]]) -> None:
        self._patience = patience
        self._fields = fields
        self._wishes: dict[tuple[str, str], Wish] = {}
        self.aliases: dict[str, str] = {}
        """For the name of each controller and task, the one that `--controllers` knows it by."""

    @property
    def wishes(self) -> list[Wish]:
        return list(self._wishes.values())

    def note(self, refusal: ReadOnlyError) -> None:
        """The client's `on_write`. Events are sent outside any attempt, and so do not count."""
        if (refusals := _under_way.get()) is not None:
            refusals.first = refusals.first or refusal
            if refusals.earlier and refusals.earlier.write == write_of(refusal):
                refusals.repeated = refusals.repeated or refusal

    def ask_again(self) -> None:
        """No event may tell a controller that someone else has made its write."""
        for wish in self.wishes:
            if wish.again is not None:
                wish.again()

    @asynccontextmanager
    async def around(self, attempt: Attempt) -> AsyncIterator[None]:
        """The manager's `around`. An attempt that fails before any write proves nothing."""
        began = asyncio.get_running_loop().time()
        refusals = _Refusals(self._wishes.get((attempt.controller, attempt.key)))
        token = _under_way.set(refusals)
        try:
            yield
        except Exception as error:
            if refusals.first is None:
                raise
            await self._settle(attempt, refusals, began)
            if attempt.again is None:
                raise
            log.debug("left for the next round: %s", error)  # `ask_again` replaces the backoff.
        else:
            await self._settle(attempt, refusals, began)
        finally:
            _under_way.reset(token)

    async def _settle(self, attempt: Attempt, refusals: _Refusals, began: float) -> None:
        wish, slot = refusals.earlier, (attempt.controller, attempt.key)
        if wish is not None and refusals.repeated is not None:
            if not wish.is_outstanding and began - wish.since >= self._patience:
                fields = await self._fields(refusals.repeated)
                wish.is_outstanding = True
                log.warning("outstanding: %s%s", wish, fields and f" ({fields})")
            return
        now = asyncio.get_running_loop().time()
        if wish is not None:
            del self._wishes[slot]
            if wish.is_outstanding:
                log.info("resolved after %.0f s: %s", now - wish.since, wish)
        if refusals.first is not None:
            alias = self.aliases.get(attempt.controller, attempt.controller)
            self._wishes[slot] = Wish(alias, attempt.again, write_of(refusals.first), now)
