"""A local port whose connections each go to a pod, over a WebSocket of their own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress

from pyinformer._async.race import cancel_and_wait, race
from pyinformer.client.errors import TransportError
from pyinformer.client.http.websocket import WebSocket

log = logging.getLogger("pyinformer.client")

PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = range(2)
_LINGER_SECONDS = 1


class _Tunnel:
    """Copies bytes both ways between a local connection and a WebSocket."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, websocket: WebSocket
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


@asynccontextmanager
async def listen(
    local_port: int, open_websocket: Callable[[], Awaitable[WebSocket]], title: str
) -> AsyncIterator[tuple[str, int]]:
    """Yields the listener's address. `title` names the pod and its port in messages."""
    tunnels: set[asyncio.Task[None]] = set()
    last_failure = ""

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal last_failure
        try:
            with suppress(OSError):  # The local end has gone.
                await _Tunnel(reader, writer, await open_websocket()).run()
        except Exception as error:
            last_failure = f"the port-forward to {title} lost a connection: {error}"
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
