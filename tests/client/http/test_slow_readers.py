"""A peer on loopback sends more than the client buffers, and hangs up before it has been read."""

import asyncio
import hashlib
import re
import socket
import ssl
import struct
import threading
from base64 import b64encode
from contextlib import closing, contextmanager

import aiohttp
import pytest
import uvloop

from objects import pod
from pyinformer import Client
from pyinformer.client.http.websocket import WebSocket
from pyinformer.client.streams.pods import PODS
from pyinformer.client.streams.websockets import open_websocket
from pyinformer.client.writes import Write

LINE = b"x" * 32767 + b"\n"
LINES = 100

on_each_loop = pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])


@pytest.fixture
def talk(plane, kubeconfig):
    """Runs `read(client)` against a peer that calls `answer(connection, head)` and hangs up."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.directory / "apiserver.crt", plane.directory / "apiserver.key")

    @contextmanager
    def peer(answer):
        def serve():
            with tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
                connection.settimeout(30)
                answer(connection, connection.recv(65536))

        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(30)
            thread = threading.Thread(target=serve)
            thread.start()
            try:
                yield listener.getsockname()[1]
            finally:
                thread.join()

    async def connect(port, read):
        path = kubeconfig({}, {"server": f"https://127.0.0.1:{port}"})
        async with Client.connect(kubeconfig=path) as client:
            return await read(client)

    def talk(new_loop, answer, read):
        with peer(answer) as port, asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(connect(port, read))

    return talk


def send_messages(connection, head):
    key = re.search(rb"(?i)sec-websocket-key: (\S+)", head)[1]
    accept = b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
    connection.sendall(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
        b"Sec-WebSocket-Protocol: channels\r\nSec-WebSocket-Accept: %s\r\n\r\n" % accept
    )
    for _ in range(LINES):
        connection.sendall(struct.pack("!BBHB", 0x82, 126, 1 + len(LINE), 1) + LINE)
    connection.sendall(struct.pack("!BBH", 0x88, 2, 1000))


async def receive_slowly(client):
    write = Write("exec", PODS, "default", "p", "exec")
    messages = []
    with closing(await open_websocket(client.transport, "/", {}, ["channels"], write)) as opened:
        while message := await opened.receive():
            messages.append(message)
            await asyncio.sleep(0.001)
    return messages


@on_each_loop
@pytest.mark.parametrize("length", [b"", b"Content-Length: %d\r\n" % (LINES * len(LINE))])
def test_a_body_is_whole(talk, new_loop, length):
    def answer(connection, head):
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n%s\r\n" % length)
        for _ in range(LINES):
            connection.sendall(LINE)

    async def read(client):
        lines = 0
        async for _ in client.logs(pod("p", "default")):
            lines += 1
            await asyncio.sleep(0.001)
        return lines

    assert talk(new_loop, answer, read) == LINES


@on_each_loop
def test_every_message_of_a_websocket_arrives(talk, new_loop):
    assert talk(new_loop, send_messages, receive_slowly).count((1, LINE)) == LINES


@pytest.mark.looptime
async def test_only_an_idle_websocket_is_pinged():
    class Messages:
        async def receive(self):
            await asyncio.sleep(3)
            return aiohttp.WSMessage(aiohttp.WSMsgType.BINARY, b"\1data", None)

        async def ping(self):
            pings.append(asyncio.get_running_loop().time())

    pings, opened = [], WebSocket(Messages(), None, "/", ())
    pinging = asyncio.create_task(opened.keep_alive())
    for _ in range(30):
        await opened.receive()
    assert pings == []
    await asyncio.sleep(59)
    assert pings
    pinging.cancel()
