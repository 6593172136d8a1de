"""A real Kubernetes control plane on loopback."""

import asyncio
import itertools
import json
import shutil
import socket
import ssl
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

import aiohttp
import anyio

from pyinformer.testing.control_plane.binaries import find_binaries, find_etcd
from pyinformer.testing.control_plane.errors import ControlPlaneError, needs_extra
from pyinformer.testing.control_plane.etcd import Etcd
from pyinformer.testing.control_plane.kubeconfigs import write_kubeconfig
from pyinformer.testing.control_plane.process import Process
from pyinformer.testing.kubelet.node_status import NODE_NETWORK

_START_SECONDS = 120
_PORT_ATTEMPTS = 3
_EGRESS_SOCKET = "egress.sock"
# The built-in namespaces appear a moment after the server calls itself ready.
_READY_PATHS = "/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"


class _PortTaken(ControlPlaneError):
    """Something else took a port between our finding it free and the program's start."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _write_egress_config(directory: Path) -> Path:
    """The config routes the API server's connections, except to etcd, through egress.py."""
    transport = {"uds": {"udsName": str(directory / _EGRESS_SOCKET)}}
    connection = {"proxyProtocol": "HTTPConnect", "transport": transport}
    config = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": name, "connection": connection} for name in ("cluster", "controlplane")
        ],
    }
    path = directory / "egress.json"
    path.write_text(json.dumps(config))
    return path


class PlaneOptions(NamedTuple):
    scheduler: bool
    api_server_args: Sequence[str]
    version: str | None


class ControlPlane:
    """etcd, kube-apiserver and kube-scheduler, with TLS and RBAC, for an `async with` block.

    There is no controller manager and no kubelet. The block may end in another task or event loop
    than it began in. Processes and files go when it ends, and also if this process is killed.
    `progress` is told of each step of the start.

    `version` is a Kubernetes release, such as "1.33" or "1.34.0". The default is the variable
    PYINFORMER_KUBERNETES_VERSION, or else "1.34".
    """

    directory: Path
    """Holds the keys, the data, and a `<name>.log` for each program."""
    kubeconfig: Path
    """This kubeconfig has an administrator's rights."""
    server: str
    ca_file: Path
    _etcd: Process
    _api_servers: list[Process]

    def __init__(
        self,
        *,
        scheduler: bool = True,
        api_server_args: Sequence[str] = (),
        progress: Callable[[str], object] = lambda step: None,
        version: str | None = None,
    ) -> None:
        self.options = PlaneOptions(scheduler, api_server_args, version)
        """Internal: what it takes to start another like this one."""
        self._progress = progress
        self._processes: list[Process] = []
        self._numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        self._binaries = await asyncio.to_thread(
            find_binaries, self._progress, self.options.version
        )
        self._etcd_binaries = await asyncio.to_thread(find_etcd, self._binaries)
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            self.directory = Path(await asyncio.to_thread(tempfile.mkdtemp, prefix="pyinformer-"))
            try:
                await self._start()
                break
            except BaseException as error:
                await self.__aexit__()
                if not (attempts_left and isinstance(error, _PortTaken)):
                    raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            while self._processes:
                await self._processes.pop().stop()
            await asyncio.to_thread(shutil.rmtree, self.directory, ignore_errors=True)

    def binary(self, name: str) -> Path:
        """The path of `kubectl`, `kube-controller-manager` or another program of the release."""
        path = (self._etcd_binaries if name.startswith("etcd") else self._binaries) / name
        if not path.is_file():
            raise ControlPlaneError(f"there is no {name} in {path.parent}")
        return path

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """A new kubeconfig, with a client certificate for this user."""
        stem = f"user-{next(self._numbers)}"
        certificate, key = self._authority.issue(stem, user, groups)
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        credentials = {"client-certificate": str(certificate), "client-key": str(key)}
        path = self.directory / f"{stem}.kubeconfig"
        write_kubeconfig(path, cluster, credentials)
        return path

    async def spawn(self, name: str, command: Sequence[str | Path]) -> Process:
        """Start a program that stops with the control plane at the latest."""
        return await self._spawn(name, command, None)

    async def _spawn(self, name: str, command: Sequence[str | Path], owns: Path | None) -> Process:
        """Starts a program. The directory `owns` is removed when its watchdog kills it."""

        def start() -> Process:
            self._processes.append(Process(command, self.directory / f"{name}.log", owns))
            return self._processes[-1]

        return await anyio.to_thread.run_sync(start)

    async def restart_api_server(self) -> None:
        """Kill the API server and start it again, on the same port and data."""
        await self._stop_api_server()
        await self._start_api_server()

    async def snapshot(self) -> Path:
        """Save all that etcd holds, for `restore`. The file goes with the control plane."""
        path = self.directory / f"snapshot-{next(self._numbers)}.db"
        await self.etcd_tools.save(path)
        return path

    async def restore(self, snapshot: Path, *, bump_revision: bool = False) -> None:
        """Stop the API server and etcd, put `snapshot` back, and start them again.

        Resource versions go back with it. With `bump_revision` they go on from where they were,
        and every earlier one has expired.
        """
        tools = self.etcd_tools
        unpacked = await tools.unpack(snapshot)
        await self._stop_api_server()
        reached = await tools.move_past(0)
        await self._etcd.stop()
        await tools.replace_data(unpacked)
        self._etcd = await self.spawn("etcd", self._etcd_command)
        await tools.move_past(reached if bump_revision else 0)
        await self._start_api_server()

    async def _start(self) -> None:
        commands = await asyncio.to_thread(self._prepare)
        # This program is the first to start and the last to stop, so the files go with it.
        await self._spawn("egress", commands["egress"], self.directory)
        self._progress("starting etcd")
        self._etcd_command = commands["etcd"]
        self._etcd = await self.spawn("etcd", self._etcd_command)
        self._progress("starting kube-apiserver")
        self._api_server_command = commands["kube-apiserver"]
        await self._start_api_server()
        if self.options.scheduler:
            self._progress("starting kube-scheduler")
            await self.spawn("kube-scheduler", commands["kube-scheduler"])

    def _prepare(self) -> dict[str, list[str | Path]]:
        """Write the keys, and return each program's command line."""
        with needs_extra():
            from pyinformer.testing.control_plane import pki

        here = self.directory
        etcd, peer, self.server = (f"https://127.0.0.1:{port}" for port in free_ports(3))
        self._authority = pki.Authority(here, "ca")
        self.ca_file = self._authority.certificate
        self.kubeconfig = self.kubeconfig_for("admin", ["system:masters"])
        self._readiness_tls = ssl.create_default_context(cafile=self.ca_file)
        self._readiness_tls.load_cert_chain(
            *self._authority.issue("probe", "probe", ["system:masters"])
        )
        serving = self._authority.issue("apiserver", "kube-apiserver")
        # etcd and the front proxy each have their own CA, so neither accepts a user's certificate.
        etcd_ca, proxy_ca = pki.Authority(here, "etcd-ca"), pki.Authority(here, "front-proxy-ca")
        etcd_pair, proxy_pair = etcd_ca.issue("etcd", "etcd"), proxy_ca.issue("proxy", "proxy")
        pki.write_key(here / "service-account.key")
        self.etcd_tools = Etcd(
            self._etcd_binaries, here / "etcd", etcd, peer, etcd_ca.certificate, *etcd_pair
        )
        etcd_tls = {
            "cert-file": etcd_pair[0],
            "key-file": etcd_pair[1],
            "trusted-ca-file": etcd_ca.certificate,
            "client-cert-auth": "true",
        }
        flags: dict[str, dict[str, object]] = {
            "etcd": {
                "data-dir": self.etcd_tools.data,
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": f"default={peer}",
                "unsafe-no-fsync": "true",
                **etcd_tls,
                **{f"peer-{flag}": value for flag, value in etcd_tls.items()},
            },
            "kube-apiserver": {
                "etcd-servers": etcd,
                "etcd-cafile": etcd_ca.certificate,
                "etcd-certfile": etcd_pair[0],
                "etcd-keyfile": etcd_pair[1],
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",
                "secure-port": self.server.rpartition(":")[2],
                "tls-cert-file": serving[0],
                "tls-private-key-file": serving[1],
                "client-ca-file": self.ca_file,
                "authorization-mode": "Node,RBAC",
                "allow-privileged": "true",
                "egress-selector-config-file": _write_egress_config(here),
                "service-cluster-ip-range": "10.96.0.0/16",
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": here / "service-account.key",
                "service-account-signing-key-file": here / "service-account.key",
                "requestheader-client-ca-file": proxy_ca.certificate,
                "requestheader-username-headers": "X-Remote-User",
                "requestheader-group-headers": "X-Remote-Group",
                "requestheader-extra-headers-prefix": "X-Remote-Extra-",
                "proxy-client-cert-file": proxy_pair[0],
                "proxy-client-key-file": proxy_pair[1],
            },
        }
        if self.options.scheduler:
            flags["kube-scheduler"] = {
                "kubeconfig": self.kubeconfig_for("system:kube-scheduler"),
                "leader-elect": "false",
                "secure-port": 0,
                "kube-api-qps": 500,
                "kube-api-burst": 500,
            }
        commands: dict[str, list[str | Path]] = {
            name: [self.binary(name), *(f"--{flag}={value}" for flag, value in given.items())]
            for name, given in flags.items()
        }
        commands["kube-apiserver"] += self.options.api_server_args
        script, nodes = Path(__file__).with_name("egress.py"), str(NODE_NETWORK)
        commands["egress"] = [sys.executable, "-I", "-S", script, here / _EGRESS_SOCKET, nodes]
        return commands

    async def _start_api_server(self) -> None:
        self._api_servers = []
        await self._serve("kube-apiserver", self._api_server_command)

    async def _stop_api_server(self) -> None:
        for process in self._api_servers:
            await process.stop()

    async def _serve(
        self, name: str, command: Sequence[str | Path], ready_at: Sequence[str] = ()
    ) -> None:
        """Starts an API server, and waits until the URLs in `ready_at`, or its own, answer."""
        self._api_servers.append(server := await self.spawn(name, command))
        urls = ready_at or [self.server + path for path in _READY_PATHS]
        with anyio.move_on_after(_START_SECONDS):
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
                while not await self._is_ready(session, urls):
                    for process in self._etcd, *self._api_servers:
                        if process.exit_code is not None:
                            raise await asyncio.to_thread(failure, process, "exited")
                    await asyncio.sleep(0.1)
                return
        raise await asyncio.to_thread(failure, server, f"was not ready in {_START_SECONDS} s")

    async def _is_ready(self, session: aiohttp.ClientSession, urls: Sequence[str]) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            for url in urls:
                async with session.get(url, ssl=self._readiness_tls) as response:
                    await response.read()
                    if not response.ok:
                        return False
            return True
        return False


def failure(process: Process, what: str) -> ControlPlaneError:
    """Returns an error that says `what` happened to the process, with the end of its log."""
    tail = "\n".join(process.log.read_text(errors="replace").splitlines()[-10:])
    error = _PortTaken if "address already in use" in tail else ControlPlaneError
    return error(f"{process.log.stem} {what}. The end of its log:\n{tail}")
