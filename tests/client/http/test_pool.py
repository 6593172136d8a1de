"""HTTP itself: what goes to the socket, and answers that only a proxy or a stranger gives."""

import gzip
import random
from base64 import b64encode

import pytest
from msgspec.structs import replace

from objects import config_map
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.client import ApiError, NotFound, RequestTimeout, TransportError
from pyinformer.client.http import pool
from pyinformer.testing import hang
from relay import canned_peer
from waiting import eventually

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}"


@pytest.fixture
def ask(kubeconfig):
    async def ask(answer, method="GET"):
        async with canned_peer(answer) as (port, heads):
            path = kubeconfig({}, {"server": f"http://127.0.0.1:{port}"})
            async with Client.connect(kubeconfig=path) as client:
                return await client.request(method, "/version"), heads

    return ask


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
    ],
)
async def test_a_body_is_read_however_it_is_framed(ask, answer):
    assert (await ask(answer))[0] == b"{}"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(b"SSH-2.0-OpenSSH\r\n\r\n", "bad answer"), (OK[:-1], "connection lost"), (b"", "lost")],
)
async def test_what_is_no_whole_answer_is_an_error(ask, answer, cause):
    with pytest.raises(TransportError, match=cause) as raised:
        await ask(answer, "POST")
    assert raised.value.outcome_unknown


async def test_endless_headers_are_refused(ask):
    with pytest.raises(TransportError, match="its headers are too long"):
        await ask(b"HTTP/1.1 200 OK\r\nX: " + b"y" * 2_000_000)


@pytest.mark.parametrize("size", [0, 2, 256 * 1024, 5_000_000])
async def test_a_compressed_body_of_any_size_is_read_whole(ask, size):
    body = random.Random(1).randbytes(size // 2) + bytes(size // 2)
    answer = b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(body, 1)
    assert (await ask(answer))[0] == body


async def test_a_damaged_compressed_body_is_an_error(ask):
    with pytest.raises(TransportError, match="bad answer"):
        await ask(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n{}")


async def test_an_idle_connection_is_closed(plane, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(pool, "_SWEEP_SECONDS", 0.05)
    async with Client.connect(kubeconfig=plane.kubeconfig) as client:
        await client.get(Namespace, "default")
        await eventually(lambda: not client.transport.connections.requests._connections)
        assert (await client.get(Namespace, "default")).name == "default"


async def test_a_redirect_is_not_followed(ask):
    with pytest.raises(ApiError) as raised:
        await ask(b"HTTP/1.1 302 Found\r\nLocation: /healthz\r\nContent-Length: 0\r\n\r\n")
    assert raised.value.code == 302


async def test_a_write_without_a_body_says_so(ask):
    _, [head] = await ask(OK, "POST")
    assert "\r\nContent-Length: 0\r\n" in head


async def test_a_proxy_in_the_clear_gets_the_whole_url_and_its_password(kubeconfig):
    async with canned_peer(OK) as (port, heads):
        cluster = {
            "server": "http://api.test:8080/k",
            "proxy-url": f"http://me:pw@127.0.0.1:{port}",
        }
        async with Client.connect(kubeconfig=kubeconfig({}, cluster)) as client:
            await client.request("GET", "/version")
    [head] = heads
    assert head.startswith("GET http://api.test:8080/k/version?")
    assert "\r\nHost: api.test:8080\r\n" in head
    assert f"\r\nProxy-Authorization: Basic {b64encode(b'me:pw').decode()}\r\n" in head


@pytest.mark.parametrize("method", ["", "GET /healthz", "GET\r\nX: y"])
async def test_a_method_is_one_word(client, method):
    with pytest.raises(ValueError, match="not an HTTP method"):
        await client.request(method, "/version")


async def test_one_connection_serves_successes_failures_and_gzip(plane, namespace):
    large = config_map("large", namespace).replace(data={"text": "words " * 150_000})
    async with Client.connect(kubeconfig=plane.kubeconfig) as client:
        await client.create(large)  # The server compresses from 128 KiB.
        assert (await client.get(ConfigMap, "large", namespace=namespace)).data == large.data
        with pytest.raises(NotFound):
            await client.get(Namespace, "absent")
        assert await client.request("HEAD", "/healthz") == b""
        await client.get(Namespace, namespace)
        assert len(client.transport.connections.requests._connections) == 1


@pytest.mark.parametrize(("method", "is_asked_for"), [("GET", True), ("PUT", False)])
async def test_only_a_read_asks_for_gzip(ask, method, is_asked_for):
    _, [head] = await ask(OK, method)
    assert ("\r\nAccept-Encoding: gzip\r\n" in head) == is_asked_for


async def test_a_reused_connection_keeps_to_each_requests_own_timeout(proxy):
    async with Client.connect(kubeconfig=proxy.kubeconfig, timeout=3600) as client:
        await client.request("GET", "/version")
        proxy.intercept(lambda _: True, hang)
        hurried = Client.over(replace(client.transport, timeout=0.2))
        with pytest.raises(RequestTimeout):
            await hurried.request("GET", "/version")
