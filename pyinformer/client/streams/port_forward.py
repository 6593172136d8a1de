"""A local port whose connections each go to a pod, over a WebSocket of their own."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import TYPE_CHECKING

from pyinformer._async.race import cancel_and_wait, race
from pyinformer.client.errors import BadRequest, TransportError
from pyinformer.client.streams.pods import PODS, PodTarget
from pyinformer.client.streams.websockets import open_websocket
from pyinformer.client.writes import Write

if TYPE_CHECKING:
    from pyinformer.client.http.websocket import WebSocket

log = logging.getLogger("pyinformer.client")

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = range(2)
_LINGER_SECONDS = 1


class _Tunnel:
    """Copies bytes both ways between a local connection and a WebSocket."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, websocket: "WebSocket"
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._websocket = websocket
        self._was_active = True

    async def run(self) -> None:
        with closing(self._websocket):
            await race(self._download(), self._upload(), self._websocket.keep_alive())
        self._writer.close()
        await self._writer.wait_closed()

    async def _download(self) -> None:
        started: set[int] = set()
        while message := await self._websocket.receive():
            channel, data = message
            if channel not in started:  # Each channel begins with the port's number, in two bytes.
                started.add(channel)
                data = data[2:]
            if channel == _ERROR and data:
                raise TransportError(data.decode(errors="replace"))
            if channel == _DATA:
                self._was_active = True
                self._writer.write(data)
                await self._writer.drain()

    async def _upload(self) -> None:
        while data := await self._reader.read(64 * 1024):
            await self._websocket.send(_DATA, data)
        # The protocol cannot close one direction alone, and the local end may still want a reply.
        self._was_active = True
        while self._was_active or self._writer.transport.get_write_buffer_size():
            self._was_active = False
            await asyncio.sleep(_LINGER_SECONDS)


def _check_port(name: str, port: int, lowest: int) -> None:
    if not isinstance(port, int) or isinstance(port, bool) or not lowest <= port <= 65535:
        raise ValueError(f"{name} must be a number from {lowest} to 65535, not {port!r}")


@asynccontextmanager
async def listen(pod: PodTarget, port: int, local_port: int) -> AsyncIterator[tuple[str, int]]:
    """Yields the listener's address."""
    _check_port("port", port, 1)
    _check_port("local_port", local_port, 0)
    transport, path, query = pod.transport, f"{pod.path}/portforward", {"ports": port}
    write = Write("port_forward", PODS, pod.namespace, pod.name, "portforward")
    try:
        # Without an upgrade, the server makes its checks and opens no connection to the pod.
        (await transport.connect(transport.connections.watches, path, query, write=write)).close()
    except BadRequest as error:
        if "upgrade request required" not in str(error).lower():
            raise
    tunnels: set[asyncio.Task[None]] = set()
    last_failure = ""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal last_failure
        try:
            with suppress(OSError):  # The local end has gone.
                websocket = await open_websocket(transport, path, query, [_PROTOCOL], write)
                await _Tunnel(reader, writer, websocket).run()
        except Exception as error:
            last_failure = f"the port-forward to {write.key}:{port} lost a connection: {error}"
            log.warning("%s", last_failure)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():
            writer.transport.abort()
            return
        task = asyncio.create_task(forward(reader, writer))
        tunnels.add(task)
        task.add_done_callback(tunnels.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    server = await asyncio.start_server(accept, "127.0.0.1", local_port, start_serving=False)
    try:
        await server.start_serving()
        yield server.sockets[0].getsockname()
    except Exception as error:
        # Whoever used the port saw only a closed connection, and cannot name the cause.
        if last_failure:
            error.add_note(last_failure)
        raise
    finally:
        server.close()
        await cancel_and_wait(list(tunnels))
