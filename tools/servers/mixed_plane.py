"""A control plane whose CRDs and custom kinds are served by a newer release than the rest."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyinformer.testing import ControlPlane
from pyinformer.testing.control_plane.control_plane import free_ports
from tools.servers.building import CUSTOM_KINDS_VARIABLE

_SHARED_FLAGS = (
    *("--etcd-", "--bind-address", "--tls-", "--client-ca-file", "--requestheader-"),
    "--watch-cache",
)


class MixedPlane(ControlPlane):
    """Runs apiextensions-apiserver beside kube-apiserver, behind a front that routes by API group.

    Both use the same keys in etcd, as the servers of a cluster do during an upgrade. So
    kube-apiserver's discovery lists the custom kinds too.
    """

    def __init__(self, *, shards_lists: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.shards_lists = shards_lists
        """Whether `ShardedListAndWatch` is on, from the next start of the servers."""

    async def _start_api_server(self) -> None:
        programs = Path(os.environ[CUSTOM_KINDS_VARIABLE])
        built_in, custom = free_ports(2)
        front: list[str | Path] = [
            programs / "front",
            f"--keys={self.directory}",
            f"--listen={self.server.removeprefix('https://')}",
            f"--built-in=127.0.0.1:{built_in}",
            f"--custom=127.0.0.1:{custom}",
        ]
        self._api_servers = [await self.spawn("front", front)]
        older = [*self._api_server_command, f"--secure-port={built_in}"]
        await self._serve("kube-apiserver", older)
        newer = [str(programs / "apiextensions-apiserver"), *self._custom_flags(custom)]
        await self._serve("apiextensions-apiserver", newer, [f"https://127.0.0.1:{custom}/readyz"])

    def _custom_flags(self, port: int) -> Sequence[str]:
        shared = (f for f in map(str, self._api_server_command) if f.startswith(_SHARED_FLAGS))
        uses = "", "authentication-", "authorization-"
        return [
            *shared,
            *(f"--{use}kubeconfig={self.kubeconfig}" for use in uses),
            f"--secure-port={port}",
            "--etcd-prefix=/registry",
            # A role that a test has just made or deleted must count at once.
            "--authorization-webhook-cache-authorized-ttl=0",
            "--authorization-webhook-cache-unauthorized-ttl=0",
            # This plug-in watches kinds that the older server lacks.
            "--disable-admission-plugins=MutatingAdmissionPolicy",
            f"--feature-gates=ShardedListAndWatch={str(self.shards_lists).lower()}",
        ]


def is_mixed() -> bool:
    return bool(os.environ.get(CUSTOM_KINDS_VARIABLE))
