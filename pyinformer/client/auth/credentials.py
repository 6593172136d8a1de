"""The identity that requests present, and the timing of its refreshes."""

import asyncio
import concurrent.futures
import logging
import math
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pyinformer.client.endpoint import Endpoint
from pyinformer.client.errors import ConfigError, KubernetesError
from pyinformer.client.http.dialing import header_lines

log = logging.getLogger("pyinformer.client")

_REFRESH_AT = 0.8  # An identity is refreshed after this share of its lifetime.
_RETRY_SECONDS = 5.0
REREAD_SECONDS = 60.0
"""How long a token or certificate from a file is used before the file is read again."""


@dataclass(frozen=True)
class Identity:
    """The certificate and the headers that a request presents.

    It is valid for `lifetime` seconds, and is loaded again after `refresh_in` seconds at most.
    """

    tls: ssl.SSLContext
    authorization: str = field(default="", repr=False)
    cert_file: str | None = None
    key_file: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    lifetime: float = math.inf
    refresh_in: float = math.inf

    def __post_init__(self) -> None:
        values = (self.authorization, *(value for _, value in self.impersonation))
        if not all(value.isprintable() for value in values):
            raise ConfigError("a token or user name holds a line break or a control character")

    @cached_property
    def header_lines(self) -> str:
        own = [("Authorization", self.authorization)] if self.authorization else []
        return header_lines([*self.impersonation, *own])


LoadIdentity = Callable[[], Awaitable[Identity]]


class Source(NamedTuple):
    """What a kubeconfig, a service account or a `Configuration` provides."""

    endpoint: Endpoint
    load_identity: LoadIdentity


@contextmanager
def as_config_error(what: str, *also: type[Exception]) -> Iterator[None]:
    """Turns an `OSError`, a `ValueError` or one of `also` into "cannot load `what`"."""
    caught: tuple[type[Exception], ...] = (OSError, ValueError, *also)
    try:
        yield
    except ConfigError:
        raise
    except caught as error:
        raise ConfigError(f"cannot load {what}: {str(error) or type(error).__name__}") from None


class Credentials:
    """Refreshes an identity before it expires, and when the server has refused it.

    Requests that wait share one refresh, and its failure too. While the old identity is still
    valid, no other request waits for the refresh and its failure is only logged.
    """

    def __init__(self, load_identity: LoadIdentity) -> None:
        self._load_identity = load_identity
        self._identity: Identity | None = None
        self._refresh_at = self._expires_at = -math.inf
        self._lock = asyncio.Lock()
        self._attempts = 0
        self._failure: KubernetesError | None = None

    def refused(self, identity: Identity) -> None:
        """Notes that the server answered 401 to `identity`."""
        if identity is self._identity:
            self._refresh_at = self._expires_at = -math.inf

    def fresh(self) -> Identity | None:
        """The identity, unless a refresh is due. A request asks this first, to save two awaits."""
        return self._identity if asyncio.get_running_loop().time() < self._refresh_at else None

    async def refresh_if_due(self) -> None:
        """Lets a request wait for a refresh before its timeout starts.

        An identity that was already expired when loaded is left to `current`, to load it only once.
        """
        if self._identity is None or self._identity.lifetime > 0:
            await self.current()

    async def current(self) -> Identity:
        now = asyncio.get_running_loop().time()
        if now >= self._refresh_at and (now >= self._expires_at or not self._lock.locked()):
            attempts = self._attempts
            async with self._lock:
                if attempts == self._attempts:
                    await self._refresh()
                    self._attempts += 1
                if self._failure is not None:
                    raise self._failure
        assert self._identity is not None
        return self._identity

    async def _refresh(self) -> None:
        clock = asyncio.get_running_loop().time
        started, self._failure = clock(), None
        try:
            identity = await self._load_identity()
        except KubernetesError as error:
            if clock() >= self._expires_at:
                self._failure = error
                return
            log.warning("cannot refresh the credentials, keeping the old ones: %s", error)
            self._refresh_at = min(clock() + _RETRY_SECONDS, self._expires_at)
        else:
            self._identity = identity
            self._expires_at = started + identity.lifetime
            self._refresh_at = started + min(identity.lifetime * _REFRESH_AT, identity.refresh_in)


class BorrowedCredentials(Credentials):
    """Uses the credentials of a client on another event loop.

    A request waits for that loop only if the identity has expired or was refused.
    """

    def __init__(self, lender: Credentials, home: asyncio.AbstractEventLoop) -> None:
        super().__init__(lender._load_identity)
        self._lender = lender
        self._home = home
        self._refused: Identity | None = None
        self._renewal: concurrent.futures.Future[Identity] | None = None

    def refused(self, identity: Identity) -> None:
        self._refused = identity
        self._home.call_soon_threadsafe(self._lender.refused, identity)

    async def current(self) -> Identity:
        lender, now = self._lender, asyncio.get_running_loop().time()
        identity = lender._identity
        if identity is None or identity is self._refused or now >= lender._expires_at:
            identity = await asyncio.wrap_future(self._renew())
            self._refused = None
        elif now >= lender._refresh_at and (self._renewal is None or self._renewal.done()):
            self._renewal = self._renew()
        return identity

    def _renew(self) -> concurrent.futures.Future[Identity]:
        return asyncio.run_coroutine_threadsafe(self._lender.current(), self._home)
