"""Nodes whose kubelet a test plays by hand, and what the controllers have made of any node."""

from datetime import UTC, datetime

from objects import pod
from pyinformer.api import find_condition
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Event, Node, Pod
from sandbox import becomes

PREFIX = "node.kubernetes.io/"
UNREACHABLE = {"unreachable:NoSchedule", "unreachable:NoExecute"}
NOT_READY = {"not-ready:NoSchedule", "not-ready:NoExecute"}


def taint(text):
    """From `key:effect`."""
    key, _, effect = text.partition(":")
    return {"key": key, "effect": effect}


def toleration(key, seconds=None):
    return {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}


def taints_of(node):
    return {f"{each.key.removeprefix(PREFIX)}:{each.effect}" for each in node.spec.taints}


def status_of(obj, condition="Ready"):
    found = find_condition(obj.status.conditions, condition)
    return found and found.status


class Fleet:
    """Its nodes have the label `fleet=<namespace>`. A method for one node takes its name."""

    def __init__(self, client, namespace):
        self.client = client
        self.namespace = namespace
        self.selector = f"fleet={namespace}"

    async def add(self, name, *, labels=None, finalizers=(), ready=None, **spec):
        labels = {"fleet": self.namespace, **(labels or {})}
        metadata = {"name": name, "labels": labels, "finalizers": finalizers}
        status = {"conditions": [{"type": "Ready", "status": ready}] if ready else []}
        return await self.client.create(
            Node.from_dict({"metadata": metadata, "spec": spec, "status": status})
        )

    async def get(self, name):
        return await self.client.get(Node, name)

    async def edit(self, name, **sections):
        return await self.client.patch(Node, name, sections)

    async def set_taints(self, name, *taints):
        await self.edit(name, spec={"taints": [taint(each) for each in taints]})

    async def report(self, name, at=None, **statuses):
        at = at or datetime.now(UTC)
        conditions = [
            {"type": kind, "status": status, "reason": "Told", "lastHeartbeatTime": at}
            for kind, status in statuses.items()
        ]
        patch = {"status": {"conditions": conditions}}
        await self.client.patch(Node, name, patch, type="strategic", subresource="status")

    async def renew(self, name, at=None):
        spec = {"renewTime": f"{at or datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
        lease = {"metadata": {"name": name, "namespace": "kube-node-lease"}, "spec": spec}
        await self.client.apply(Lease.from_dict(lease), field_manager="test", force=True)

    async def taints(self, name):
        return taints_of(await self.get(name))

    async def readiness(self, name):
        return status_of(await self.get(name))

    async def cidrs(self, name):
        return list((await self.get(name)).spec.pod_cidrs)

    async def gets_taints(self, name, expected):
        await becomes(lambda: self.taints(name), expected)

    async def gets_cidrs(self, name, *expected):
        await becomes(lambda: self.cidrs(name), list(expected))

    async def place(self, name, node, *tolerations):
        return await self.client.create(
            pod(name, self.namespace, node_name=node).merge({"spec": {"tolerations": tolerations}})
        )

    async def pod(self, name):
        return await self.client.get(Pod, name, namespace=self.namespace)

    async def pod_readiness(self, name):
        return status_of(await self.pod(name))

    async def is_evicted(self, name):
        return (await self.pod(name)).metadata.deletion_timestamp is not None

    async def events(self, obj):
        """As a set of (source, type, reason, message)."""
        found = await self.client.list(
            Event,
            namespace=obj.namespace or "default",
            field_selector={"involvedObject.name": obj.name},
        )
        return {(each.source.component, each.type, each.reason, each.message) for each in found}

    async def gets_event(self, obj, *event):
        async def matching():
            return {each for each in await self.events(obj) if each[2] == event[2]} & {event}

        await becomes(matching, {event})
