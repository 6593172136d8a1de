"""The idle connections of one identity, and the requests that wait for one.

A request waits for no connection in particular. It gets the first that is free, whether that was
dialled, has answered a ping, or has finished another request. For each waiting request there is
one attempt under way, which is a ping of an idle connection or else a dial. An attempt that is slow
goes on, but stops counting, so another is begun beside it. A hanging attempt therefore holds up
nothing, and a slow link still gets its connection.
"""

import asyncio
import contextvars
import ssl
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from pyinformer.client.http.connection import Connection
from pyinformer.client.http.dialing import Dialer, NotConnected, NotConnectedInTime, TurnedAway
from pyinformer.client.http.health_check import TRUSTED_SECONDS, ping

# A TLS handshake takes milliseconds of CPU, so only a few attempts count at a time.
_CONCURRENT_ATTEMPTS = 10
# An attempt is slow after twice the time of the last dial, within these bounds.
_MIN_SLOW_SECONDS, _MAX_SLOW_SECONDS = 0.25, 1
# While no dial succeeds, further ones are spaced out by up to this much.
_MAX_DIAL_GAP_SECONDS = 4
# The API server itself gives up on a handshake after 32 seconds.
_DIAL_SECONDS = 30
_MAX_TURNED_AWAY = 5
# Idle connections are pinged, since they can tell early that the watches' server has frozen.
_PING_SECONDS = 5

_Attempt = asyncio.Task[None]


class Subpool:
    """`headers` are those of a ping. A connection is closed once unused for `max_idle` seconds."""

    def __init__(self, dialer: Dialer, tls: ssl.SSLContext, headers: str, max_idle: float) -> None:
        self._dialer, self._tls, self._headers, self._max_idle = dialer, tls, headers, max_idle
        self.connections: set[Connection] = set()
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._idle: list[tuple[Connection, float]] = []
        """Each connection comes with the time of its last answer. The latest is last."""
        self._waiters: deque[asyncio.Future[Connection]] = deque()
        self._can_ping = False
        """A proxy that ends TLS would answer a ping itself, or refuse it, so it gets none."""
        self._pings: set[_Attempt] = set()
        self._dials: set[_Attempt] = set()
        self._counted: dict[_Attempt, asyncio.TimerHandle] = {}
        """These attempts are not yet slow."""
        self._slow_after = 2 * _MIN_SLOW_SECONDS
        self._first_address = self._slow_dials = self._turned_away = 0
        self._failure: NotConnected | None = None
        """While this is set no attempt begins, and once none counts the waiting requests fail."""

    @property
    def is_empty(self) -> bool:
        return not (self.connections or self._waiters or self._dials)

    def take(self) -> Connection | None:
        """An idle connection that needs no ping, if there is one."""
        while self._idle:
            connection, heard_at = self._idle[-1]
            silence = self._loop.time() - heard_at
            if silence > TRUSTED_SECONDS and self._can_ping:
                break
            del self._idle[-1]
            if silence < self._max_idle and connection.is_open:
                return connection
            connection.abort()
        return None

    async def wait(self, deadline: float) -> Connection:
        """The next connection that is free. Raises `NotConnected`."""
        peer = self._dialer.authority
        try:
            async with asyncio.timeout_at(deadline):
                for _ in range(_MAX_TURNED_AWAY):
                    if (connection := self.take() or await self._next_free()).is_open:
                        return connection
        except TimeoutError:
            raise NotConnectedInTime(f"cannot connect to {peer} in time") from None
        raise TurnedAway(f"cannot connect to {peer}: it closes each connection at once")

    def distrust_idle(self, heard_before: float) -> None:
        """None that has been silent since then gets a request before it has answered a ping."""
        self._ping_idle(heard_before)
        while self._idle and self._idle[0][1] < heard_before:
            self._idle.pop(0)[0].abort()

    def sweep(self) -> None:
        now = self._loop.time()
        for connection, _ in self._idle:
            if now - connection.used_at > self._max_idle:
                connection.abort()
        self._idle = [each for each in self._idle if each[0].is_open]
        self.connections = {each for each in self.connections if not each.lost.is_set()}
        self._ping_idle(heard_before=now - _PING_SECONDS)

    def close(self) -> list[_Attempt]:
        """Cuts every connection, and gives the attempts for the caller to cancel."""
        self._is_closed = True
        self._serve_waiters()
        self._idle.clear()
        for connection in self.connections:
            connection.abort()
        return [*self._pings, *self._dials]

    async def _next_free(self) -> Connection:
        if not self._waiters:
            self._turned_away, self._failure = 0, None
        waiter: asyncio.Future[Connection] = self._loop.create_future()
        self._waiters.append(waiter)
        try:
            self._serve_waiters()
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.cancelled() and waiter.exception() is None:
                self._offer(waiter.result())
            raise

    def _release(self, connection: Connection) -> None:
        self._can_ping = connection.is_direct
        self._offer(connection)

    def _offer(self, connection: Connection) -> None:
        connection.used_at = now = self._loop.time()
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(connection)
                return
        self._idle.append((connection, now))

    def _fail_waiters(self, error: NotConnected) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_exception(type(error)(*error.args))

    def _serve_waiters(self) -> None:
        if self._is_closed:
            self._fail_waiters(NotConnected("the client has been closed"))
        elif self._failure is not None and not self._counted:
            self._fail_waiters(self._failure)
        wanted = 0 if self._failure else min(len(self._waiters), _CONCURRENT_ATTEMPTS)
        while len(self._counted) < wanted:
            if self._idle:
                self._begin_ping(self._idle.pop()[0])
            else:
                self._begin_dial()

    def _begin(
        self,
        work: Coroutine[Any, Any, None],
        kind: set[_Attempt],
        slow_after: float,
        when_slow: Callable[[], None],
    ) -> None:
        def stop_counting() -> None:
            del self._counted[attempt]
            when_slow()
            self._serve_waiters()

        def ended(_: _Attempt) -> None:
            kind.remove(attempt)
            if timer := self._counted.pop(attempt, None):
                timer.cancel()
            if not attempt.cancelled() and (error := attempt.exception()):
                self._failure = NotConnected(f"cannot connect: {error!r}")
            self._serve_waiters()

        # A connection outlives the request that it was dialled for, and must not keep its context.
        attempt = self._loop.create_task(work, context=contextvars.Context())
        attempt.add_done_callback(ended)
        kind.add(attempt)
        self._counted[attempt] = self._loop.call_later(slow_after, stop_counting)

    def _ping_idle(self, heard_before: float) -> None:
        while self._can_ping and self._idle and self._idle[0][1] < heard_before:
            self._begin_ping(self._idle.pop(0)[0])

    def _begin_ping(self, connection: Connection) -> None:
        # The others may be dead too, and trying them in turn would take too long.
        ping_all = partial(self._ping_idle, self._loop.time() - TRUSTED_SECONDS)
        self._begin(self._ping(connection), self._pings, self._slow_after, ping_all)

    async def _ping(self, connection: Connection) -> None:
        used_at = connection.used_at
        with suppress(OSError):
            await ping(connection, self._headers)
        connection.used_at = used_at

    def _begin_dial(self) -> None:
        first_address = self._first_address

        def note_slow() -> None:
            self._slow_dials += 1
            self._first_address = first_address + 1

        gap = min(self._slow_after * (1 + self._slow_dials / 4), _MAX_DIAL_GAP_SECONDS)
        self._begin(self._dial(first_address), self._dials, gap, note_slow)

    async def _dial(self, first_address: int) -> None:
        began = self._loop.time()
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                connection = await self._dialer.dial(self._tls, self._release, first_address)
        except TimeoutError:
            return
        except NotConnected as error:
            self._turned_away += 1
            self._first_address = first_address + 1
            if not isinstance(error, TurnedAway) or self._turned_away >= _MAX_TURNED_AWAY:
                self._failure = type(error)(*error.args)
            return
        took = self._loop.time() - began
        self._slow_after = min(max(2 * took, _MIN_SLOW_SECONDS), _MAX_SLOW_SECONDS)
        self._first_address, self._failure = first_address, None
        self._slow_dials = self._turned_away = 0
        self.connections.add(connection)
        self._offer(connection)
        # Once everyone is served, those that hang, and those that raced them, are of no use.
        if not self._waiters and not self._dials <= self._counted.keys():
            for other in self._dials - {asyncio.current_task()}:
                other.cancel()
