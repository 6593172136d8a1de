"""`client.logs`, `client.exec` and `client.port_forward` against the real kubelet."""

import asyncio
import hashlib
import os
import random
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import aiohttp
import anyio
import pytest
import uvloop

from pyinformer import Client
from pyinformer.api.core.v1 import Pod
from pyinformer.client import (
    BadRequest,
    ExecResult,
    OutputTooLarge,
    ServerError,
    TransportError,
)
from pyinformer.client.http import websocket
from pyinformer.runtime import LeadershipLost
from pyinformer.testing import eventually
from tools.e2e.images import BUSYBOX

MIB = 1024 * 1024
NOISE = random.Random(1).randbytes(8 * MIB)
HTTP, ECHO, CLOSED = 8080, 9000, 9001
SERVERS = f"httpd -p 127.0.0.1:{HTTP} -h /tmp; exec nc -ll -p {ECHO} -e cat"


@pytest.fixture
def start(client, namespace):
    """Starts a pod with a container for each script, and waits until none of them is waiting."""

    async def start(**scripts):
        containers = [
            {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]}
            for name, script in scripts.items()
        ]
        spec = {"containers": containers, "restartPolicy": "Never"}
        spec["terminationGracePeriodSeconds"] = 1
        metadata = {"generateName": "pod-", "namespace": namespace}
        pod = await client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))

        async def has_started():
            found = await client.get(Pod, pod.name, namespace=namespace)
            statuses = found.status.container_statuses
            return statuses and not any(each.state.waiting for each in statuses)

        await eventually(has_started, 120)
        return pod

    return start


@pytest.fixture
async def pod(client, start):
    pod = await start(app=SERVERS)

    async def listens():
        return f":{ECHO} ".encode() in (await client.exec(pod, ["netstat", "-ltn"])).stdout

    await eventually(listens, 60)
    return pod


@pytest.fixture(autouse=True)
async def _nothing_hangs():
    """A stream that never ends fails its test, and does not hold up the run."""

    def cancel_everything():
        for task in asyncio.all_tasks():
            task.cancel("the test has taken five minutes")

    timer = asyncio.get_running_loop().call_later(300, cancel_everything)
    yield
    timer.cancel()


async def lines(client, pod, **options):
    return [line async for line in client.logs(pod, **options)]


def open_files():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@asynccontextmanager
async def connection_to(address):
    reader, writer = await asyncio.open_connection(*address)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def test_logs_and_their_options(client, start):
    # The containers with large logs keep running, since a busy runtime may cut a log at the exit.
    pod = await start(
        text=r"printf 'one\n\ncaf\303\251\n\377\r.\nlast'",
        many="seq 100000; sleep 999",
        wide=f"head -c {3 * MIB} /dev/zero | tr '\\0' x; echo; echo last; sleep 999",
    )

    async def ends_with(container, last):
        found = await lines(client, pod, container=container, tail_lines=1)
        assert found[-1:] == [last], container
        return True

    for container, last in ("text", "last"), ("many", "100000"), ("wide", "last"):
        await eventually(partial(ends_with, container, last), 60)
    text = partial(lines, client, pod, container="text")
    assert await text(follow=True) == ["one", "", "café", "\ufffd\r.", "last"]
    assert await text(limit_bytes=2) == ["on"]
    assert await text(tail_lines=0) == []
    stamp, _, line = (await text(timestamps=True))[0].partition(" ")
    assert line == "one"
    written = datetime.fromisoformat(stamp)
    assert await text(since_time=written - timedelta(seconds=1)) == await text(since_seconds=3600)
    assert await text(since_time=datetime.now(UTC) + timedelta(hours=1)) == []

    assert await lines(client, pod, container="many") == [
        str(number) for number in range(1, 100_001)
    ]
    assert await lines(client, pod, container="many", tail_lines=2) == ["99999", "100000"]
    assert await lines(client, pod, container="wide") == ["x" * 3 * MIB, "last"]

    assert await lines(client, pod) == await text()  # The first container is the default.
    with pytest.raises(BadRequest, match="previous terminated container"):
        await text(previous=True)


async def test_a_line_over_the_limit(client, start, monkeypatch):
    # The kubelet would rotate a log that holds a line as long as the real limit.
    monkeypatch.setattr("pyinformer.client.streams.logs._MAX_LINE_BYTES", MIB)
    pod = await start(app=f"echo short; head -c {2 * MIB} /dev/zero | tr '\\0' x; sleep 999")
    log = client.logs(pod, follow=True)
    assert await anext(log) == "short"
    with pytest.raises(OutputTooLarge, match="limit of 1 MiB"):
        await anext(log)


async def test_following_outlasts_the_timeout_and_ends_with_the_container(cluster, client, start):
    pod = await start(app="mkfifo /tmp/said; cat /tmp/said; cat /tmp/said; sleep 2")

    async def say(word):
        script = 'until [ -p /tmp/said ]; do sleep 0.1; done; (echo "$0" > /tmp/said) &>/dev/null &'
        await client.exec(pod, ["sh", "-c", script, word])

    async with Client.connect(kubeconfig=cluster.kubeconfig, timeout=3) as impatient:
        log = impatient.logs(pod, follow=True)
        first = asyncio.create_task(anext(log))
        await asyncio.sleep(3.5)
        await say("first")
        assert await first == "first"
        await client.exec(pod, ["sh", "-c", "(sleep 1; echo last > /tmp/said) &>/dev/null &"])
        assert [line async for line in log] == ["last"]


async def test_exec_gives_output_and_exit_codes(client, start):
    pod = await start(app="sleep 999", other="touch /tmp/other; sleep 999")
    run = partial(client.exec, pod, container="app")
    assert await run(["true"]) == ExecResult(b"", b"", 0)
    assert await run(["sh", "-c", "echo out; echo err >&2; exit 3"]) == (
        ExecResult(b"out\n", b"err\n", 3)
    )
    assert (await run(["sh", "-c", "exit 255"])).exit_code == 255
    assert (await run(["sh", "-c", "kill -9 $$"])).exit_code == 137
    assert (await run(["ls", "/tmp"])).stdout == b""
    assert (await run(["ls", "/tmp"], container="other")).stdout == b"other\n"

    arguments = ["a b", "", "$HOME; `id` | *", "&command=x", "a,b+c%20", "é\n'\"", "-n"]
    printed = await run(["printf", r"%s\0", *arguments])
    assert printed.stdout.decode().split("\0") == [*arguments, ""]
    with pytest.raises(ServerError, match="executable file not found") as raised:
        await run(["echo hello", "hunter2"])
    assert "hunter2" not in str(raised.value)


async def test_exec_with_stdin_and_large_output(client, pod):
    assert (await client.exec(pod, ["cat"])).stdout == b""
    assert (await client.exec(pod, ["cat"], stdin="é\n")).stdout == "é\n".encode()
    # The command writes before it has read everything, so sending first would deadlock.
    both = await client.exec(pod, ["tee", "/dev/stderr"], stdin=NOISE)
    assert (both.stdout == NOISE, both.stderr == NOISE, both.exit_code) == (True, True, 0)
    digest = await client.exec(pod, ["sha256sum"], stdin=NOISE)
    assert digest.stdout.split()[0].decode() == hashlib.sha256(NOISE).hexdigest()

    zeros = await client.exec(pod, ["head", "-c", str(64 * MIB), "/dev/zero"], max_bytes=64 * MIB)
    assert zeros.stdout.count(0) == len(zeros.stdout) == 64 * MIB
    with pytest.raises(OutputTooLarge, match=f"max_bytes={16 * MIB}"):
        await client.exec(pod, ["cat", "/dev/zero"])


async def test_a_command_that_does_not_read_its_stdin(client, pod):
    # With more input than a pipe holds, such a command can hang on the node, under kubectl too.
    result = await client.exec(pod, ["sh", "-c", "echo no; exit 4"], stdin=NOISE[:1000])
    assert result == ExecResult(b"no\n", b"", 4)


async def test_exec_by_the_older_protocol_and_with_pings(client, pod, monkeypatch):
    monkeypatch.setattr(websocket, "_PING_SECONDS", 0.05)
    command, expected = ["sh", "-c", "sleep 0.5; echo out; exit 3"], ExecResult(b"out\n", b"", 3)
    assert await client.exec(pod, command) == expected
    monkeypatch.setattr("pyinformer.client.streams.exec.V5", "unknown.example.com")
    assert await client.exec(pod, command) == expected


async def test_cancelling_leaves_no_connection(cluster, client, pod):
    async def has_run(mark):
        return (await client.exec(pod, ["test", "-e", mark])).exit_code == 0

    async def in_a_scope(work):
        with scope:
            await work

    def hang(own, mark):
        return own.exec(pod, ["sh", "-c", 'touch "$0"; sleep 999', mark], stdin=NOISE)

    async with Client.connect(kubeconfig=cluster.kubeconfig) as own:
        await eventually(lambda: has_run("/tmp"))
        before, scope = open_files(), anyio.CancelScope()
        plain = asyncio.create_task(hang(own, "/tmp/plain"))
        scoped = asyncio.create_task(in_a_scope(hang(own, "/tmp/scoped")))
        following = asyncio.create_task(lines(own, pod, follow=True))
        for mark in "/tmp/plain", "/tmp/scoped":
            await eventually(partial(has_run, mark), 60)
        for each in plain, scope, following:
            each.cancel()
        await asyncio.wait([plain, scoped, following])
        assert (plain.cancelled(), following.cancelled(), scoped.result()) == (True, True, None)

        await client.exec(pod, ["sh", "-c", "echo said > /proc/1/fd/1"])
        async with aclosing(own.logs(pod, follow=True)) as log:
            assert await anext(log) == "said"
        await eventually(lambda: open_files() <= before)

        log = own.logs(pod, follow=True)
        await anext(log)
        orphans = [asyncio.create_task(each) for each in (anext(log), hang(own, "/tmp/orphan"))]
        await eventually(partial(has_run, "/tmp/orphan"), 60)
    for orphan in orphans:  # Closing their client has ended them.
        with pytest.raises(TransportError, match="connection lost"):
            await orphan


async def test_port_forward_carries_many_connections(client, pod):
    # containerd ends stdin when stdout closes, so the shell must outlive `cat`.
    await client.exec(pod, ["sh", "-c", "cat > /tmp/noise; exit $?"], stdin=NOISE)
    async with client.port_forward(pod, HTTP) as (host, port), aiohttp.ClientSession() as http:

        async def download():
            async with http.get(f"http://{host}:{port}/noise") as response:
                return await response.read() == NOISE

        assert await asyncio.gather(*(download() for _ in range(4))) == [True] * 4

    async with client.port_forward(pod, ECHO) as address:
        async with connection_to(address) as (reader, writer):
            writer.write(NOISE)
            assert (await reader.readexactly(len(NOISE)) == NOISE) is True
        async with connection_to(address) as (reader, writer):
            writer.write(b"half closed")
            writer.write_eof()
            assert await reader.read() == b"half closed"
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"open")
        assert await reader.readexactly(4) == b"open"
    assert await reader.read() == b""  # Leaving the block has cut it.
    writer.close()


async def test_a_closed_port_is_logged_and_the_listener_goes_on(client, pod, caplog):
    async with client.port_forward(pod, CLOSED) as address:
        for _ in range(2):
            async with connection_to(address) as (reader, _):
                assert await reader.read() == b""
    assert ["connection refused" in each for each in caplog.messages] == [True, True]


async def test_a_deposed_leader_sends_no_more_on_an_open_connection(client, pod, caplog):
    def fence():
        if not is_leading:
            raise LeadershipLost("the Lease has expired")

    is_leading, leader = True, client.with_hooks(fences=(fence,))
    async with leader.port_forward(pod, ECHO) as address, connection_to(address) as streams:
        reader, writer = streams
        writer.write(b"before")
        assert await reader.readexactly(6) == b"before"
        is_leading = False
        writer.write(b"after")
        assert await reader.read() == b""
    assert "the Lease has expired" in caplog.text
    with pytest.raises(LeadershipLost):
        await leader.exec(pod, ["touch", "/tmp/deposed"])
    assert (await client.exec(pod, ["ls", "/tmp"])).stdout == b""


async def test_all_three_on_uvloop(cluster, pod):
    """The commands run on that loop, whose sockets and servers are not asyncio's."""

    async def use_them():
        async with asyncio.timeout(120), Client.connect(kubeconfig=cluster.kubeconfig) as own:
            assert ((await own.exec(pod, ["cat"], stdin=NOISE)).stdout == NOISE) is True
            await own.exec(pod, ["sh", "-c", "echo said > /proc/1/fd/1"])
            async with aclosing(own.logs(pod, follow=True)) as log:
                assert await anext(log) == "said"
            async with own.port_forward(pod, ECHO) as address, connection_to(address) as streams:
                reader, writer = streams
                writer.write(NOISE)
                assert (await reader.readexactly(len(NOISE)) == NOISE) is True

    await asyncio.to_thread(lambda: uvloop.run(use_them()))
