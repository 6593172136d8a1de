"""One tenant's objects as the Go binary leaves them, and copies of them for a large cluster."""

import json
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from benchmarks.load.stage import GO_BINARY, LOAD_FLAGS, running, until_idle
from benchmarks.rough.case import PATIENCE, Scene, pod_template
from kcm_controllers.nodes.ttl import ANNOTATION as TTL
from kcm_controllers.nodes.ttl import ttl_for
from pyinformer import Client
from pyinformer.api import Resource
from pyinformer.api.apps.v1 import (
    ControllerRevision,
    DaemonSet,
    Deployment,
    ReplicaSet,
    StatefulSet,
)
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import (
    ConfigMap,
    Endpoints,
    Namespace,
    Node,
    Pod,
    Service,
    ServiceAccount,
)
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.testing import ControlPlane, SimulatedNodes, eventually

NODES, PODS, DEPLOYMENTS, REPLICAS = 10, 300, 16, 15
PREFIX, AGENTS = "tenant-", "agents"
NO_CIDRS = "--allocate-node-cidrs=false"

_MARK = "qqqqq"
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_KINDS: tuple[type[Resource], ...] = (
    *(Namespace, Node, ServiceAccount, ConfigMap, ControllerRevision, DaemonSet, StatefulSet),
    *(Deployment, ReplicaSet, Job, Pod, Service, Endpoints, EndpointSlice),
)
_ETCD_NAMES = {"nodes": "minions", "services": "services/specs", "endpoints": "services/endpoints"}


def _workload(name: str, **spec: Any) -> dict[str, Any]:
    template = pod_template(name)
    template["spec"]["containers"][0] |= {
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }
    return {"selector": {"matchLabels": {"app": name}}, "template": template, **spec}


async def _declare(tenant: Scene, agents: Scene) -> None:
    """The Services are headless, since copies could not share a cluster IP."""
    for name in (f"web-{n}" for n in range(DEPLOYMENTS)):
        await tenant.create(Deployment, name, spec=_workload(name, replicas=REPLICAS))
    for name in (f"db-{n}" for n in range(4)):
        await tenant.create(StatefulSet, name, spec=_workload(name, replicas=5, serviceName=name))
    for name in [f"web-{n}" for n in range(DEPLOYMENTS)] + [f"db-{n}" for n in range(4)]:
        spec = {"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 8080}]}
        await tenant.create(Service, name, spec=spec)
    for name in (f"job-{n}" for n in range(3)):
        template = pod_template(name, restartPolicy="Never")
        await tenant.create(Job, name, spec={"parallelism": 10, "template": template})
    await agents.create(DaemonSet, "agent", spec=_workload("agent"))


@dataclass
class Tenant:
    """`each` has a mark where copies differ. `once` is the DaemonSet with its namespace."""

    root_ca: str = ""
    once: tuple[Resource, ...] = ()
    each: tuple[Resource, ...] = ()

    def records(self, copies: int) -> Iterator[tuple[str, str]]:
        """The etcd key and the JSON of every object in a cluster of that many tenants."""
        nodes, shared = copies * NODES, {obj.uid for obj in self.once}
        for obj in self.once:
            if isinstance(obj, DaemonSet):
                counts = {k: nodes for k, v in obj.status.to_dict().items() if v == NODES}
                obj = obj.merge({"status": counts})
            yield _record(obj)
        marked = []
        for obj in self.each:
            patch: dict[str, Any] = {}
            if isinstance(obj, Node):
                patch = {"annotations": {TTL: ttl_for(nodes, "0")}}
            elif obj.namespace == AGENTS:
                patch = {"name": f"{obj.name}-{_MARK}"}
            key, text = _record(obj.merge({"metadata": patch}))
            text = _UID.sub(lambda uid: uid[0] if uid[0] in shared else uid[0][:-5] + _MARK, text)
            marked.append((key, text))
        for number in (f"{copy:05}" for copy in range(copies)):
            yield from ((k.replace(_MARK, number), v.replace(_MARK, number)) for k, v in marked)


def _record(obj: Resource) -> tuple[str, str]:
    plural, wire = obj.resource_type.plural or "", obj.to_dict()
    del wire["metadata"]["resourceVersion"]
    key = f"/registry/{_ETCD_NAMES.get(plural, plural)}/{obj.key}"
    return key, json.dumps(wire, separators=(",", ":"))


async def record_tenant() -> Tenant:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        plane = await enter(ControlPlane())
        client = await enter(Client.connect(kubeconfig=plane.kubeconfig, qps=None))
        await enter(SimulatedNodes(client, NODES, prefix=PREFIX + _MARK))
        scenes = [Scene(plane, client, name, 1, stack) for name in (PREFIX + _MARK, AGENTS)]
        for scene in scenes:
            await scene.open()
        await _declare(*scenes)

        async def all_run() -> bool:
            return len(await client.list(Pod, field_selector="status.phase=Running")) == PODS

        async with running(GO_BINARY, plane, [*LOAD_FLAGS, NO_CIDRS]) as pid:
            await eventually(all_run, PATIENCE)
            await until_idle(pid)
        found = [obj for kind in _KINDS for obj in await client.list(kind, managed_fields=True)]
        agents = [obj for obj in found if AGENTS in (obj.namespace, obj.name)]
        each = [obj for obj in found if _MARK in obj.key]
        each += [obj for obj in agents if isinstance(obj, Pod)]
        once = [obj for obj in agents if not isinstance(obj, Pod)]
        return Tenant(plane.ca_file.read_text(), tuple(once), tuple(each))
