"""Starting the operator under test, again and again: a manager by its name, or a command line."""

import asyncio
import json
import os
import signal
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import anyio

from pyinformer.testing.control_plane.control_plane import ControlPlane, failure
from pyinformer.testing.control_plane.process import Process
from pyinformer.testing.faults.proxy import FaultProxy
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.report import log_tail

_MANAGER_MAIN = "pyinformer.cli.perturbed"
_POLL_SECONDS = 0.05


class Launch(NamedTuple):
    """What one start of the operator is given."""

    kubeconfig: Path
    namespace: str
    log: Path


class Instance(Protocol):
    """One process of the operator."""

    @property
    def has_exited(self) -> bool: ...

    async def kill(self) -> None: ...

    async def finish_work(self, hurry: bool) -> list[float]:
        """Waits for the reconciles that are under way, as far as they can be known.

        With `hurry`, the keys that wait for a timer are reconciled first. Returns the seconds
        that are left on the timers afterwards.
        """
        return []


class Operator(Protocol):
    namespace: str | None = None
    """If the operator follows only certain namespaces, this is one of them."""
    quiet: float = 1.2
    """The least silence that counts as settled. Many retries come after one second."""
    patience: float = 20

    def kubeconfig(self, proxy: FaultProxy) -> Path: ...

    async def start(self, launch: Launch) -> Instance: ...


class _Spawned(Instance):
    def __init__(self, process: Process) -> None:
        self._process = process

    @property
    def has_exited(self) -> bool:
        return self._process.exit_code is not None

    async def kill(self) -> None:
        await self._process.stop()


class Command(Operator):
    """Any program. It is an administrator unless it is given a `user`."""

    def __init__(self, cluster: Cluster, words: Sequence[str | Path], user: str | None) -> None:
        self._cluster, self._words, self._user = cluster, words, user

    def kubeconfig(self, proxy: FaultProxy) -> Path:
        return proxy.kubeconfig if self._user is None else proxy.kubeconfig_for(self._user)

    def words_for(self, launch: Launch) -> list[str]:
        # With the original's kubeconfig, the program would work on what other tests have there.
        original = str(self._cluster.original.kubeconfig)
        return [
            str(word)
            .replace(original, "{kubeconfig}")
            .replace("{namespace}", launch.namespace)
            .replace("{kubeconfig}", str(launch.kubeconfig))
            for word in self._words
        ]

    async def start(self, launch: Launch) -> Instance:
        command = ["env", f"KUBECONFIG={launch.kubeconfig}", *self.words_for(launch)]
        return _Spawned(await self._cluster.plane.spawn(launch.log.stem, command))


class Forked(Instance):
    """A child of the fork server. Its connection is open for as long as it lives."""

    def __init__(
        self, pid: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._pid, self._reader, self._writer = pid, reader, writer
        self.control: Path | None = None
        """This is the socket on which a manager tells of its work."""

    @property
    def has_exited(self) -> bool:
        return self._reader.at_eof() or self._reader.exception() is not None

    async def kill(self) -> None:
        if not self.has_exited:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        with anyio.move_on_after(10, shield=True), suppress(OSError):
            await self._reader.read()
        self._writer.close()

    async def finish_work(self, hurry: bool) -> list[float]:
        if self.control is not None:
            with suppress(OSError, ValueError):  # The process may end at any time.
                reader, writer = await asyncio.open_unix_connection(self.control)
                try:
                    writer.write(b"hurry\n" if hurry else b"wait\n")
                    return list(json.loads(await reader.read()))
                finally:
                    writer.close()
        return []


class ForkServer:
    def __init__(self, plane: ControlPlane, process: Process, address: Path) -> None:
        self.plane, self._process, self._address = plane, process, address
        self.imports: set[str] = set()
        """The server imports these before the next fork."""

    @classmethod
    @asynccontextmanager
    async def running(cls, plane: ControlPlane) -> AsyncIterator["ForkServer"]:
        name = f"forks-{uuid.uuid4().hex[:6]}"
        script, address = Path(__file__).with_name("fork_server.py"), plane.directory / name
        process = await plane.spawn(name, [sys.executable, "-P", "-u", script, address])
        try:
            yield cls(plane, process, address)
        finally:
            await process.stop()

    async def fork(self, module: str, arguments: Sequence[object], launch: Launch) -> Forked:
        """Runs the module as `python -m` would, with this process's `sys.path`."""
        request = {
            "module": module,
            "arguments": list(map(str, arguments)),
            "environment": {"KUBECONFIG": str(launch.kubeconfig)},
            "log": str(launch.log),
            "path": list(map(str, sys.path)),
            "imports": sorted(self.imports),
        }
        while self._process.exit_code is None:
            with suppress(FileNotFoundError, ConnectionError):
                reader, writer = await asyncio.open_unix_connection(self._address)
                try:
                    writer.write(json.dumps(request).encode() + b"\n")
                    if line := await reader.readline():
                        return Forked(int(line), reader, writer)
                except BaseException:
                    writer.close()
                    raise
                writer.close()
            await asyncio.sleep(_POLL_SECONDS)
        raise await asyncio.to_thread(failure, self._process, "exited")


class ManagerOperator(Operator):
    """A pyinformer manager, under its RBAC. It tells of its work, so less silence is needed."""

    quiet = 0.3
    patience = 10

    def __init__(self, server: ForkServer, target: str, installed: dict[str, str]) -> None:
        self._server, self._target, self._installed = server, target, installed
        self.namespace = installed["watched"] or None

    @classmethod
    @asynccontextmanager
    async def installed(cls, server: ForkServer, target: str) -> AsyncIterator["ManagerOperator"]:
        """A standby installs the manager and serves its webhooks, which so outlast every kill."""
        result = anyio.Path(server.plane.directory / f"installed-{uuid.uuid4().hex[:6]}.json")
        launch = Launch(server.plane.kubeconfig, "", Path(result.with_suffix(".log")))
        server.imports.add(f"{_MANAGER_MAIN}.roles")
        standby = await server.fork(_MANAGER_MAIN, ["install", result, target], launch)
        try:
            while not await result.exists():
                if standby.has_exited:
                    said = await log_tail(launch.log)
                    raise AssertionError(f"The operator {target} does not start.\n{said}")
                await asyncio.sleep(_POLL_SECONDS)
            installed = json.loads(await result.read_text())
            server.imports.update(installed.pop("imports"))
            yield cls(server, target, installed)
        finally:
            await standby.kill()

    def kubeconfig(self, proxy: FaultProxy) -> Path:
        document = json.loads(proxy.kubeconfig.read_text())
        document["users"][0]["user"] = {"token": self._installed["token"]}
        document["contexts"][0]["context"]["namespace"] = self._installed["namespace"]
        path = proxy.kubeconfig.with_suffix(".operator")
        path.write_text(json.dumps(document))
        return path

    async def start(self, launch: Launch) -> Instance:
        control = launch.log.with_name(f"work-{uuid.uuid4().hex[:8]}")
        child = await self._server.fork(_MANAGER_MAIN, ["operate", control, self._target], launch)
        child.control = control
        return child
