"""A second real API server on a control plane's etcd, and a TCP balancer, all on loopback."""

import asyncio
import itertools
import os
import signal
import time
from contextlib import asynccontextmanager, contextmanager, suppress

from yarl import URL

from own_loop import run_on_own_loop
from ports import free_port
from processes import is_frozen
from pyinformer import Client
from pyinformer.client import KubernetesError
from relay import _copy, _serving
from waiting import eventually

HANG, DROP = "hang", "drop"
"""In place of a server: the connection is accepted and never answered, or is closed at once."""


class SecondServer:
    def __init__(self, process, pid, server):
        self.process = process
        self.server = server
        self._pid = pid

    @classmethod
    async def start(cls, plane):
        port = free_port()
        pid_file = plane.directory / f"kube-apiserver-{port}.pid"
        flags = [each for each in plane._api_server_command if not str(each).startswith("--audit")]
        # The process that `spawn` knows is a watchdog, so the server notes its own id.
        noting_pid = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', pid_file]
        process = await plane.spawn(pid_file.stem, [*noting_pid, *flags, f"--secure-port={port}"])
        server = f"https://127.0.0.1:{port}"

        async def is_ready():
            if process.exit_code is not None:
                raise RuntimeError(process.log.read_text()[-2000:])
            with suppress(KubernetesError):
                return await client.request("GET", "/readyz")
            return False

        async with Client.connect(kubeconfig=plane.kubeconfig, server=server) as client:
            await eventually(is_ready, timeout=120)
        return cls(process, int(pid_file.read_text()), server)

    @contextmanager
    def frozen(self):
        """Its kernel goes on accepting connections and acknowledging data."""
        os.kill(self._pid, signal.SIGSTOP)
        try:
            # Its other threads go on serving until the one that got the signal has had its turn.
            while not is_frozen(self._pid):
                time.sleep(0.01)
            yield
        finally:
            os.kill(self._pid, signal.SIGCONT)


@contextmanager
def second_server(plane):
    """A `SecondServer` for a fixture that outlives each test's event loop."""
    server = run_on_own_loop(SecondServer.start(plane))
    try:
        yield server
    finally:
        run_on_own_loop(server.process.stop())


class Balancer:
    """Hands new connections to its servers in turn, and checks no server's health."""

    server: str

    def __init__(self, *servers):
        self.routed = []
        """This lists the server that each connection was given."""
        self.route_to(*servers)

    def route_to(self, *servers):
        self._turns = itertools.cycle(servers)

    async def _handle(self, reader, writer):
        self.routed.append(target := next(self._turns))
        if target == HANG:
            await reader.read()
        elif target != DROP:
            answers, upstream = await asyncio.open_connection("127.0.0.1", URL(target).port)
            await asyncio.gather(_copy(reader, upstream), _copy(answers, writer))


@asynccontextmanager
async def balancing(*servers):
    """Each of `servers` is the URL of a local API server, or `HANG` or `DROP`."""
    balancer = Balancer(*servers)
    async with _serving(balancer._handle) as port:
        balancer.server = f"https://127.0.0.1:{port}"
        yield balancer
