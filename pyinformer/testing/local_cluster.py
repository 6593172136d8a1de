"""What makes a cluster of a control plane: nodes, storage, and a controller manager."""

import asyncio
import shlex
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta, OwnerReference
from pyinformer.client import Client, NotFound
from pyinformer.testing.control_plane.control_plane import ControlPlane, failure
from pyinformer.testing.control_plane.process import Process
from pyinformer.testing.kubelet.nodes import SimulatedNodes
from pyinformer.testing.polling import eventually
from pyinformer.testing.provisioner import simulated_storage

KCM_USER = "system:kube-controller-manager"
_START_SECONDS = 120
_COLLECTOR = "garbagecollector", "garbage-collector-controller"

fixture_nodes: dict[ControlPlane, SimulatedNodes] = {}
"""The nodes that `kube_nodes` runs on a control plane at present. A copy of it gets the like."""
fixture_controllers: set[ControlPlane] = set()
"""The control planes on which `kube_controllers` runs at present."""


@asynccontextmanager
async def local_cluster(
    progress: Callable[[str], object], nodes: int, heartbeat_interval: float = 10
) -> AsyncIterator[tuple[ControlPlane, Client]]:
    """A new control plane with nodes and storage, and an administrator's client. Add kcm to it."""
    async with (
        ControlPlane(progress=progress) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as admin,
    ):
        progress("registering the simulated nodes and the storage class")
        async with (
            SimulatedNodes(admin, nodes, heartbeat_interval=heartbeat_interval),
            simulated_storage(admin),
        ):
            yield plane, admin


def shell_exports(plane: ControlPlane) -> list[str]:
    """The commands that give a shell the cluster's kubectl, and point that at the cluster."""
    programs = plane.binary("kube-apiserver").parent
    return [
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
        f'export PATH={shlex.quote(str(programs))}:"$PATH"',
    ]


@asynccontextmanager
async def running_kcm(
    plane: ControlPlane, admin: Client, controllers: Sequence[str] = ("*",)
) -> AsyncIterator[Process]:
    """kcm as a process. If it collects garbage, the block begins once it is at work."""
    flags = [
        f"--controllers={','.join(controllers)}",
        f"--kubeconfig={await asyncio.to_thread(plane.kubeconfig_for, KCM_USER)}",
        "--use-service-account-credentials",
        "--leader-elect=false",
        "--kube-api-qps=200",
        "--kube-api-burst=300",
    ]
    # With -P, no file in the user's project can stand in for a module of kcm's.
    kcm = await plane.spawn("kcm", [sys.executable, "-P", "-m", "kcm", *flags])
    try:
        if _collects_garbage(controllers):
            await _await_collection(kcm, admin)
        yield kcm
    finally:
        await kcm.stop()


def _collects_garbage(controllers: Sequence[str]) -> bool:
    named = (word for word in controllers if word.removeprefix("-") in _COLLECTOR)
    return next((word in _COLLECTOR for word in named), "*" in controllers)


async def _await_collection(kcm: Process, admin: Client) -> None:
    """The garbage collector follows every kind, so it is the last controller to get to work."""
    nobody = OwnerReference(api_version="v1", kind="ConfigMap", name="none", uid=str(uuid.uuid4()))
    metadata = ObjectMeta(
        generate_name="probe-", namespace="kube-system", owner_references=[nobody]
    )
    garbage = await admin.create(ConfigMap(metadata=metadata))

    async def kcm_collects_garbage() -> bool:
        if kcm.exit_code is not None:
            raise await asyncio.to_thread(failure, kcm, "exited")
        try:
            await admin.get(ConfigMap, garbage.name, namespace=garbage.namespace)
        except NotFound:
            return True
        return False

    await eventually(kcm_collects_garbage, _START_SECONDS)
