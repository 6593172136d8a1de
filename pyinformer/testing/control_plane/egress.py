"""A proxy script for the API server's outgoing connections, which allows only loopback.

The server sends an HTTP CONNECT for each connection to a node, a pod, a Service or a webhook.

Usage: egress.py SOCKET SIMULATED_NETWORK
"""

import asyncio
import ipaddress
import sys
from contextlib import closing, suppress
from functools import partial


def _refusal(host: str, simulated: ipaddress.IPv4Network) -> str | None:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address in simulated:
            return "a simulated node runs no containers, so it has no logs, exec or port-forward"
        if address.is_loopback:
            return None
    return None if host == "localhost" else "the local control plane connects only to loopback"


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _serve(
    simulated: ipaddress.IPv4Network, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError):
        target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        host, _, port = target.rpartition(":")
        host = host.strip("[]")
        # The server shows the reason phrase to its caller.
        if refusal := _refusal(host, simulated):
            writer.write(f"HTTP/1.1 403 {refusal}\r\n\r\n".encode())
            return
        try:
            far_reader, far_writer = await asyncio.open_connection(host, int(port))
        except OSError:
            writer.write(b"HTTP/1.1 502 connection refused\r\n\r\n")
            return
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def main(path: str, simulated: str) -> None:
    serve = partial(_serve, ipaddress.IPv4Network(simulated))
    await (await asyncio.start_unix_server(serve, path)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
