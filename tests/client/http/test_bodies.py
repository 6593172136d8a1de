"""Bodies that are compressed, endless or slow, from a peer on loopback."""

import asyncio
import gzip
import random
import socket
import threading
import time
import tracemalloc
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import pairwise

import pytest
import uvloop

from informing import event_line
from objects import config_map
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import RequestTimeout, TransportError
from pyinformer.client.http import connection
from relay import canned_peer

PLAIN = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
GZIP = PLAIN[:-2] + b"Content-Encoding: gzip\r\n\r\n"
MIB = 1024 * 1024


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.fixture
def connect(kubeconfig):
    def connect(port, cluster=(), **options):
        path = kubeconfig({}, {"server": f"http://127.0.0.1:{port}", **dict(cluster)})
        return Client.connect(kubeconfig=path, **options)

    return connect


@pytest.fixture
def read(connect):
    async def read(answer):
        async with canned_peer(answer) as (port, _), connect(port) as client:
            return await client.request("GET", "/version")

    return read


@contextmanager
def threaded_peer(pieces):
    """Answers one request with these pieces, whatever the event loop is doing. Yields its port."""

    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.recv(65536)
            for piece in pieces:
                peer.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            thread.join()


@asynccontextmanager
async def asking(connect, pieces):
    with threaded_peer(pieces) as port:
        async with connect(port) as client:
            yield client


@pytest.mark.parametrize("seed", range(5))
async def test_every_gzip_member_is_read_wherever_the_chunks_end(read, seed):
    rng = random.Random(seed)
    sizes = [0, 1, 900, 16 * 1024, 256 * 1024, 600_000]
    parts = [rng.choice([rng.randbytes, bytes])(rng.choice(sizes)) for _ in range(12)]
    packed = b"".join(gzip.compress(part, 1) for part in parts)
    cuts = [0, *sorted(rng.sample(range(1, len(packed)), 50)), len(packed)]
    chunks = (chunk(packed[start:end]) for start, end in pairwise(cuts))
    assert await read(GZIP + b"".join(chunks) + chunk(b"")) == b"".join(parts)


@pytest.mark.parametrize("whole", [0, 1])
@pytest.mark.parametrize("kept", [1, 12, -8, -1])
async def test_a_gzip_member_that_is_cut_short_is_an_error(read, whole, kept):
    member = gzip.compress(b"some words")
    with pytest.raises(TransportError, match="its gzip data is cut short"):
        await read(GZIP + chunk(member * whole + member[:kept]) + chunk(b""))


async def test_an_empty_body_needs_no_gzip_member(read):
    assert await read(GZIP + chunk(b"")) == b""


async def test_a_watch_gives_each_gzip_member_as_it_arrives(connect):
    heard = threading.Semaphore(0)

    def pieces():
        yield GZIP
        for name in "abc":
            yield chunk(gzip.compress(event_line("ADDED", config_map(name).to_dict())))
            if not heard.acquire(timeout=30):
                return
        yield chunk(b"")

    names = []
    async with (
        asking(connect, pieces()) as client,
        client.watch(ConfigMap, send_initial_events=True) as stream,
    ):
        async for event in stream:
            names.append(event.object.name)
            heard.release()
    assert names == ["a", "b", "c"]


@pytest.mark.parametrize("is_disabled", [False, True])
async def test_a_kubeconfig_can_disable_compression(connect, is_disabled):
    async with (
        canned_peer(PLAIN + chunk(b"")) as (port, heads),
        connect(port, {"disable-compression": is_disabled}) as client,
    ):
        await client.request("GET", "/version")
        async with client.watch(ConfigMap, resource_version="1"):
            pass
    assert ["gzip" in head for head in heads] == [not is_disabled] * 2


def endless(head, piece):
    yield head
    while True:
        yield piece


@pytest.mark.parametrize(
    ("head", "piece", "cause"),
    [
        (PLAIN, chunk(bytes(65536)), "over the limit of 2 MiB"),
        (PLAIN, chunk(b"tiny one") * 5000, "over the limit of 2 MiB"),
        (GZIP, chunk(gzip.compress(bytes(32 * MIB))), "over the limit of 2 MiB"),
        (PLAIN + b"0\r\nTrailer: ", b"x" * 65536, "its headers are too long"),
    ],
    ids=["plain", "tiny chunks", "gzip", "trailer"],
)
async def test_an_endless_reply_is_refused_in_little_memory(
    connect, monkeypatch, head, piece, cause
):
    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 2 * MIB)
    async with asking(connect, endless(head, piece)) as client:
        tracemalloc.start()
        try:
            with pytest.raises(TransportError, match=cause):
                await client.get(ConfigMap, "a")
            assert tracemalloc.get_traced_memory()[1] < 8 * MIB
        finally:
            tracemalloc.stop()


async def test_a_delete_collection_succeeds_however_long_its_reply(connect):
    async with asking(connect, endless(PLAIN, chunk(bytes(65536)))) as client:
        assert await client.delete_collection(ConfigMap) is None


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_the_timeout_holds_for_a_trickle_on_a_busy_loop(connect, new_loop):
    def trickle():
        yield PLAIN
        for _ in range(5000):
            yield chunk(b" ")
            time.sleep(0.001)
        yield chunk(b"")

    async def ask(port):
        async with connect(port, timeout=0.3) as client:
            request = asyncio.create_task(client.request("GET", "/version"))
            while not request.done():
                time.sleep(0.05)
                await asyncio.sleep(0)
            await request

    with (
        threaded_peer(trickle()) as port,
        asyncio.Runner(loop_factory=new_loop) as runner,
        pytest.raises(RequestTimeout),
    ):
        runner.run(ask(port))
