"""Opening a WebSocket. Its module is imported on first use, since aiohttp takes 11 MiB."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client.http.transport import Query, Transport
from pyinformer.client.writes import Write

if TYPE_CHECKING:
    from pyinformer.client.http.websocket import WebSocket


async def open_websocket(
    transport: Transport, path: str, query: Query, protocols: Sequence[str], write: Write
) -> "WebSocket":
    module = await in_own_thread(import_module, "pyinformer.client.http.websocket")
    opened: WebSocket = await module.open_websocket(transport, path, query, protocols, write)
    return opened
