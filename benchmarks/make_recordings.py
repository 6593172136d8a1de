"""Make the files in recordings/, on the local control plane with the Go controller manager."""

import asyncio
import random
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from typing import Any

import yaml

from pyinformer import Client, SharedInformerFactory
from pyinformer.api import Resource, Unstructured
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import Namespace, Node
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.cli import run_command
from pyinformer.testing import ControlPlane, ControlPlaneError, PodBehaviour, SimulatedNodes

HERE = Path(__file__).parent / "recordings"
NAMESPACES = ("shop", "billing")
APPS = ("web", "api", "worker")
REPLICAS = 10


def manifest(name: str, /, **values: object) -> Resource:
    text = (HERE / f"{name}.yaml").read_text()
    return Unstructured.from_dict(yaml.safe_load(Template(text).substitute(values)))


@asynccontextmanager
async def recording(plane: ControlPlane, name: str, *kinds: str) -> AsyncIterator[None]:
    path = HERE / f"{name}.jsonl.gz"
    path.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pyinformer.cli", "record", *kinds, f"--output={path}"]
    command.append("--keep-values")  # The objects must have their real sizes.
    recorder = await plane.spawn(name, [*command, f"--kubeconfig={plane.kubeconfig}"])
    while "recording changes" not in recorder.log.read_text() and recorder.exit_code is None:
        await asyncio.sleep(0.1)
    yield
    await asyncio.sleep(2)
    if await recorder.stop(grace=30):
        raise ControlPlaneError(recorder.log.read_text())
    print(recorder.log.read_text(), end="")


async def roll_out(client: Client, informers: SharedInformerFactory, version: int) -> None:
    def is_done(seen: Deployment | None) -> bool:
        if seen is None or seen.status.observed_generation != seen.metadata.generation:
            return False
        status = seen.status
        return status.replicas == status.updated_replicas == status.available_replicas == REPLICAS

    applied = []
    for namespace in NAMESPACES:
        for app in APPS:
            values = {"app": app, "namespace": namespace, "version": version, "replicas": REPLICAS}
            wanted = manifest("deployment", **values)
            if app == "api":  # Some pods are larger than others.
                wanted = with_sidecar(wanted)
            applied.append(await client.apply(wanted, field_manager="deployer"))
    deployments = informers.informer(Deployment)
    for each in applied:
        await deployments.wait_for_version(each.resource_version)
        await deployments.wait_for(each.key, is_done)
    await asyncio.sleep(2)


def with_sidecar(deployment: Resource) -> Resource:
    document = deployment.to_dict()
    document["spec"]["template"]["spec"]["containers"].append(
        {
            "name": "proxy",
            "image": "registry.example/mesh/proxy:2.4.1",
            "ports": [{"name": "metrics", "containerPort": 15090}],
            "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}},
        }
    )
    return deployment.from_dict(document)


async def report_node_status(client: Client, name: str, rng: random.Random) -> None:
    """As a kubelet does, with the list of images that makes up most of a real Node."""
    images: list[Any] = [
        {
            "names": [f"registry.example/app-{n}@sha256:{rng.randbytes(32).hex()}"],
            "sizeBytes": rng.randrange(10**7, 10**9),
        }
        for n in range(25)
    ]
    now = datetime.now(UTC).replace(microsecond=0)
    kinds = "MemoryPressure", "DiskPressure", "PIDPressure", "Ready"
    conditions = [{"type": kind, "lastHeartbeatTime": now} for kind in kinds]
    patch = {"status": {"conditions": conditions, "images": images}}
    await client.patch(Node, name, patch, type="strategic", subresource="status")


async def churn_databases(plane: ControlPlane, client: Client) -> None:
    await client.create(manifest("database-crd"))
    await asyncio.sleep(3)
    databases = [await client.create(manifest("database", name=f"db-{n}")) for n in range(40)]
    async with recording(plane, "custom-resource", "databases"):
        for step, phase in enumerate(["Provisioning", "Ready", "BackingUp", "Ready"] * 3):
            now = datetime.now(UTC).replace(microsecond=0)
            ready = {"type": "Ready", "status": str(phase == "Ready"), "lastTransitionTime": now}
            status = {"phase": phase, "backups": step // 4, "conditions": [ready]}
            for each in databases:
                await client.patch(
                    type(each),
                    each.name,
                    {"status": status},
                    namespace="shop",
                    subresource="status",
                )
            await asyncio.sleep(0.5)


async def main() -> None:
    async with (
        ControlPlane(progress=print) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client, 20) as nodes,
        SharedInformerFactory(client) as informers,
    ):
        nodes.behave(PodBehaviour(start_after=0.3, ready_after=0.6, stop_after=0.3))
        identity = plane.kubeconfig_for("system:kube-controller-manager")
        flags = ["--use-service-account-credentials", "--leader-elect=false", "--secure-port=0"]
        flags += [f"--kubeconfig={identity}", f"--root-ca-file={plane.ca_file}"]
        await plane.spawn("manager", [plane.binary("kube-controller-manager"), *flags])
        for name in NAMESPACES:
            await client.create(Namespace(metadata=ObjectMeta(name=name)))
        await roll_out(client, informers, 1)
        async with recording(plane, "rollouts", "pods"):
            for version in 2, 3:
                await roll_out(client, informers, version)
        for name in nodes.names:
            await report_node_status(client, name, random.Random(name))
        async with recording(plane, "heartbeats", "nodes", "leases"):
            for _ in range(6):
                await asyncio.sleep(10)
                for name in nodes.names:
                    await report_node_status(client, name, random.Random(name))
        await churn_databases(plane, client)


if __name__ == "__main__":
    sys.exit(run_command("make_recordings", main, (ControlPlaneError,)))
