"""One scenario's namespace: doing things in it, and seeing what the controllers made of them."""

import asyncio
import uuid
from contextlib import asynccontextmanager, suppress
from pprint import pformat

import anyio

from admission import until_forbidden
from objects import config_map
from pyinformer.api.core.v1 import Event, Namespace, Pod
from pyinformer.testing import PodBehaviour
from waiting import consistently, eventually
from workloads import replica_set, with_metadata


async def becomes(read, expected):
    """Wait until `await read()` equals `expected`."""

    async def check():
        found = await read()
        assert found == expected, _mismatch(found, expected)
        return True

    await eventually(check)


async def stays(read, expected, seconds=None):
    """See `consistently`."""

    async def check():
        found = await read()
        assert found == expected, _mismatch(found, expected)
        return True

    await consistently(check, seconds)


class Sandbox:
    """Methods that take an object use only its kind and name, so a stale copy will do."""

    def __init__(self, client, name, plane, behave):
        self.client = client
        self.name = name
        self._plane = plane
        self._behave = behave

    async def create(self, obj):
        return await self.client.create(with_metadata(obj, namespace=self.name))

    async def get(self, obj):
        return await self.client.get(type(obj), obj.name, namespace=self.name)

    async def list(self, kind):
        return await self.client.list(kind, namespace=self.name)

    async def patch(self, obj, **sections):
        """A merge patch. One of `status` goes to that subresource."""
        subresource = "status" if "status" in sections else None
        return await self.client.patch(
            type(obj), obj.name, sections, namespace=self.name, subresource=subresource
        )

    async def scale(self, obj, replicas):
        await self.patch(obj, spec={"replicas": replicas})

    async def delete(self, obj, **options):
        await self.client.delete(type(obj), obj.name, namespace=self.name, **options)

    async def start_terminating(self):
        """Delete the namespace, and wait until admission knows. Nothing empties it."""
        await self.client.delete(Namespace, self.name)
        await until_forbidden(
            lambda: self.client.create(config_map("probe", self.name), dry_run=True)
        )

    def behave(self, *, name=None, image=None, **behaviour):
        """Set the `PodBehaviour` of this namespace's pods, or of those that match."""
        self._behave(PodBehaviour(**behaviour), namespace=self.name, name=name, image=image)

    async def kubectl(self, *arguments):
        command = [
            self._plane.binary("kubectl"),
            f"--kubeconfig={self._plane.kubeconfig}",
            f"--cache-dir={self._plane.directory / 'kubectl-cache'}",
            f"--namespace={self.name}",
        ]
        with anyio.fail_after(60):
            result = await anyio.run_process([*command, *arguments], check=False)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    async def children(self, owner, kind=Pod):
        """What `owner` controls, leaving out what is being deleted."""
        return [
            child
            for child in await self.list(kind)
            if child.controller_ref
            and child.controller_ref.uid == owner.uid
            and not child.metadata.deletion_timestamp
        ]

    async def pod_names(self, owner):
        return {pod.name for pod in await self.children(owner)}

    async def owners(self, obj):
        return [
            reference.to_dict() for reference in (await self.get(obj)).metadata.owner_references
        ]

    async def annotations(self, obj):
        return dict((await self.get(obj)).metadata.annotations)

    async def conditions(self, obj):
        found = (await self.get(obj)).status.conditions
        return {each.type: (each.status, each.reason, each.message) for each in found}

    async def condition(self, obj, type):
        return (await self.conditions(obj)).get(type)

    async def reports(self, obj, **counts):
        """Wait for a status of the current generation with these numbers, and all others zero."""

        async def check():
            current = await self.get(obj)
            status = current.status.to_dict()
            status.pop("conditions", None)
            found = _without_zeros(status)
            expected = _without_zeros({**counts, "observedGeneration": current.metadata.generation})
            assert found == expected, _mismatch(found, expected)
            return current

        return await eventually(check)

    async def events(self, obj):
        """The Events about `obj`, as a set of (source, type, reason, message)."""
        kind = obj.resource_type
        return {
            (event.source.component, event.type, event.reason, event.message)
            for event in await self.list(Event)
            if (about := event.involved_object).uid == obj.uid
            and (about.api_version, about.kind, about.name)
            == (kind.api_version, kind.kind, obj.name)
        }

    async def has_event(self, obj, *event):
        """Wait for this (source, type, reason, message) among the Events about `obj`."""

        async def check():
            assert event in (found := await self.events(obj)), _mismatch(found, event)
            return True

        await eventually(check)

    async def field_managers(self, obj):
        """Who besides the test has written to `obj`: (manager, operation, subresource)."""
        current = await self.client.get(
            type(obj), obj.name, namespace=self.name, managed_fields=True
        )
        return {
            (entry.manager, entry.operation, entry.subresource)
            for entry in current.metadata.managed_fields
            if entry.manager not in ("pyinformer", "simulated-kubelet")
        }

    async def manager_catches_up(self):
        """Wait until the manager's watches of pods and ReplicaSets have passed this moment.

        A watch delivers in order, so it is enough that a pod made elsewhere has been counted.
        """
        gated = {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}
        elsewhere = Sandbox(self.client, "default", self._plane, self._behave)
        marker = await elsewhere.create(replica_set(1, f"m{uuid.uuid4().hex[:10]}", template=gated))
        await elsewhere.reports(marker, replicas=1, fullyLabeledReplicas=1)

    @asynccontextmanager
    async def recording(self, kind):
        """Gives a list that, after the block, has what existed and then every watch event."""
        before = await self.list(kind)
        history = [("ADDED", obj) for obj in before]

        async def record():
            async with self.client.watch(
                kind,
                namespace=self.name,
                resource_version=before.resource_version,
                timeout_seconds=600,
            ) as stream:
                async for event in stream:
                    history.append(event)

        async def is_complete():
            latest = {obj.uid: (change, obj) for change, obj in history}.values()
            recorded = {obj.resource_version for change, obj in latest if change != "DELETED"}
            return recorded == {obj.resource_version for obj in await self.list(kind)}

        recorder = asyncio.create_task(record())
        try:
            yield history
            await eventually(is_complete)
        finally:
            recorder.cancel()
            with suppress(asyncio.CancelledError):
                await recorder


def _without_zeros(counts):
    return {name: value for name, value in counts.items() if value}


def _mismatch(found, expected):
    return f"found\n{pformat(found, width=150)}\nbut expected\n{pformat(expected, width=150)}"
