"""Reaching the control plane's etcd behind the API server's back, for snapshots and restores."""

import asyncio
import shutil
import ssl
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import anyio

from pyinformer.testing.control_plane.errors import ControlPlaneError

_START_SECONDS = 60
_OUTSIDE_KUBERNETES = b64encode(b"/pyinformer/bump").decode()


@dataclass(frozen=True)
class Etcd:
    binaries: Path
    data: Path
    url: str
    peer_url: str
    ca_file: Path
    certificate: Path
    key: Path

    def etcdctl(self, *arguments: str | Path) -> list[str | Path]:
        return [
            self.binaries / "etcdctl",
            f"--endpoints={self.url}",
            f"--cacert={self.ca_file}",
            f"--cert={self.certificate}",
            f"--key={self.key}",
            f"--dial-timeout={_START_SECONDS}s",
            f"--command-timeout={_START_SECONDS}s",
            *arguments,
        ]

    async def save(self, snapshot: Path) -> None:
        await _run(self.etcdctl("snapshot", "save", snapshot))

    async def unpack(self, snapshot: Path) -> Path:
        """Returns a new data directory with the snapshot's contents."""
        unpacked = self.data.with_name("etcd-restored")
        await asyncio.to_thread(shutil.rmtree, unpacked, ignore_errors=True)
        # From etcd 3.6 on, this command is etcdutl's alone.
        tool = self.binaries / "etcdutl"
        tool = tool if await anyio.Path(tool).exists() else self.binaries / "etcdctl"
        flags = [
            f"--data-dir={unpacked}",
            f"--initial-cluster=default={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
        ]
        await _run([tool, "snapshot", "restore", snapshot, *flags])
        return unpacked

    async def replace_data(self, unpacked: Path) -> None:
        """etcd must not be running."""
        await asyncio.to_thread(shutil.rmtree, self.data)
        await anyio.Path(unpacked).rename(self.data)

    async def move_past(self, revision: int) -> int:
        """Writes until the revision is greater than this one, and returns it.

        With a revision, this does what `etcdutl snapshot restore --bump-revision --mark-compacted`
        does, which older releases of etcd lack.
        """
        tls = await asyncio.to_thread(self.tls)
        async with aiohttp.ClientSession(self.url, raise_for_status=True) as session:

            async def ask(call: str, **body: Any) -> int:
                async with session.post(f"/v3/kv/{call}", json=body, ssl=tls) as response:
                    return int((await response.json())["header"]["revision"])

            reached = 0
            async with asyncio.timeout(_START_SECONDS):
                while not reached:
                    with suppress(aiohttp.ClientError):
                        reached = await ask("range", key=_OUTSIDE_KUBERNETES)
                    await asyncio.sleep(0 if reached else 0.05)
            while reached <= revision:
                reached = await ask("put", key=_OUTSIDE_KUBERNETES)
            if revision:
                await ask("compaction", revision=reached)
        return reached

    def tls(self) -> ssl.SSLContext:
        tls = ssl.create_default_context(cafile=self.ca_file)
        tls.load_cert_chain(self.certificate, self.key)
        return tls


async def _run(command: list[str | Path]) -> None:
    try:
        done = await anyio.run_process(command, check=False)
    except OSError as error:
        raise ControlPlaneError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ControlPlaneError(f"{Path(command[0]).name} failed: {said}")
