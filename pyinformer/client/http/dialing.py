"""Opening a connection to the API server: TCP, the proxy's tunnel and TLS."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter

import aiohappyeyeballs
from yarl import URL

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client.endpoint import Endpoint, explain_tls_error
from pyinformer.client.http.connection import Connection, ConnectionLost, Request

_NEXT_ADDRESS_SECONDS = 0.25
_NEAR_SECONDS = 0.002
# A resolver that hangs must not take all of the library's threads.
_CONCURRENT_LOOKUPS = 10
# A peer that has gone is noticed after 15 + 3 * 10 = 45 seconds, with or without data in flight.
_KEEPALIVE = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,  # This is macOS's name for TCP_KEEPIDLE.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 45_000,
}


class NotConnected(OSError):
    """There was no connection, so the server has heard nothing."""


class TurnedAway(NotConnected):
    """The peer refused or dropped the connection. Another attempt may reach another server."""


class NotConnectedInTime(NotConnected, TimeoutError):
    """The request's time ran out while it waited for a connection."""


def header_lines(headers: Iterable[tuple[str, str]]) -> str:
    lines = [f"{name}: {value}" for name, value in headers]
    if not all(map(str.isprintable, lines)):
        raise ValueError("a header holds a line break or a control character")
    return "\r\n".join([*lines, ""])


def proxy_authorization(proxy: URL) -> list[tuple[str, str]]:
    """The header for the user and password in the proxy's URL, if it has them."""
    if proxy.user is None and proxy.password is None:
        return []
    secret = b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
    return [("Proxy-Authorization", f"Basic {secret}")]


def keepalive_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return opened


async def addresses_of(
    host: str | None, port: int | None
) -> Sequence[aiohappyeyeballs.AddrInfoType]:
    try:
        # An IP address needs no thread.
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return await in_own_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)


def _authority(url: URL) -> str:
    return f"{url.host_subcomponent}:{url.port}"


def _tls_name(name: str | None) -> str:
    """A certificate never has the final dot of a fully qualified name."""
    return (name or "").rstrip(".")


async def _open_tunnel(connection: Connection, endpoint: Endpoint, server: URL, proxy: URL) -> None:
    target, given = _authority(server), (endpoint.proxy_headers or {}).items()
    headers = header_lines([("Host", target), *given, *proxy_authorization(proxy)])
    response = connection.send(Request("CONNECT", target, headers))
    await response.begins()
    if response.status != 200:
        raise NotConnected(f"the proxy answered {response.status}")


class Dialer:
    """Opens connections to one endpoint."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._server = URL(endpoint.server, encoded=True)
        self._proxy = URL(endpoint.proxy) if endpoint.proxy else None
        self._peer = self._proxy or self._server
        self._lookups = asyncio.Semaphore(_CONCURRENT_LOOKUPS)
        self.authority = _authority(self._peer)
        """This is the host and port that is dialled, which may be a proxy's."""
        self.is_near = False
        """Whether the server has once accepted a connection as quickly as on a local network."""

    async def dial(
        self, tls: ssl.SSLContext, release: Callable[[Connection], None], first_address: int
    ) -> Connection:
        """Raises `NotConnected`. The name's addresses are tried in a ring from `first_address`."""
        try:
            opened = await self._open_socket(first_address)
            loop = asyncio.get_running_loop()
            raw, connection = await loop.create_connection(lambda: Connection(release), sock=opened)
            try:
                await self._secure(connection, tls)
            except BaseException:
                raw.abort()
                raise
        except NotConnected:
            raise
        except (OSError, UnicodeError) as error:
            reason = explain_tls_error(error) or type(error).__name__
            is_dropped = isinstance(error, ConnectionError | ConnectionLost | ssl.SSLEOFError)
            failure = TurnedAway if is_dropped else NotConnected
            raise failure(f"cannot connect to {self.authority}: {reason}") from None
        return connection

    async def _open_socket(self, first_address: int) -> socket.socket:
        async with self._lookups:
            addresses = await addresses_of(self._peer.raw_host, self._peer.port)
        first = first_address % len(addresses)
        began = perf_counter()
        opened = await aiohappyeyeballs.start_connection(
            [*addresses[first:], *addresses[:first]],
            happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS,
            socket_factory=keepalive_socket,
        )
        self.is_near |= self._proxy is None and perf_counter() - began < _NEAR_SECONDS
        return opened

    async def _secure(self, connection: Connection, tls: ssl.SSLContext) -> None:
        """As in client-go, `tls` also verifies a proxy that has HTTPS."""
        endpoint, server, proxy = self._endpoint, self._server, self._proxy
        if proxy is not None and proxy.scheme == "https":
            await connection.start_tls(tls, _tls_name(proxy.raw_host))
        if server.scheme == "https":
            if proxy is not None:
                await _open_tunnel(connection, endpoint, server, proxy)
            await connection.start_tls(tls, _tls_name(endpoint.server_name or server.raw_host))
