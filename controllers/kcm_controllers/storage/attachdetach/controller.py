"""One node at a time. The VolumeAttachments are the record of what is attached."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.storage.attachdetach import decisions, triggers
from kcm_controllers.storage.attachdetach.attaching import BY_NODE, LOOK_AGAIN_SECONDS, Attacher
from kcm_controllers.storage.attachdetach.disks import attachment_name
from kcm_controllers.storage.attachdetach.translation import disk_of
from kcm_controllers.storage.attachdetach.wants import PODS_BY_NODE, NodeVolumes, Wants
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM
from kcm_controllers.storage.protection import is_going
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import AttachedVolume, Node, NodeStatus, PersistentVolume, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.client import KubernetesError, NotFound
from pyinformer.runtime import Caches, Pacer
from pyinformer.workqueue import ExponentialRateLimiter

_MAX_DELETES = 10


@dataclass
class _Memory:
    node: Node
    """As last seen, which stands in for it after its deletion."""
    volumes: NodeVolumes
    wants: Wants = field(default_factory=Wants)
    ours: set[str] | None = None
    """The attachments that are this controller's to delete. None before the first reconcile."""
    unwanted_since: dict[str, float] = field(default_factory=dict)
    refused: dict[str, float] = field(default_factory=dict)
    """When each attachment's delete last failed."""


class AttachDetachController(Controller[Node]):
    def __init__(self, *, force_after: float = 360) -> None:
        """A mounted volume leaves a node that is not ready `force_after` seconds after its pod."""
        super().__init__(
            Node,
            name="attachdetach-controller",
            when=triggers.node_changed,
            watches=[*triggers.WATCHES, Watch(VolumeAttachment, self._nodes_concerned_by)],
            indexes=[BY_NODE, PODS_BY_NODE, PODS_BY_CLAIM],
            workers=20,
            rate_limiter=ExponentialRateLimiter(0.1, 122),
        )
        self._force_after = force_after
        self._memory: dict[str, _Memory] = {}
        self._attacher = Attacher(self._users)

    def _nodes_concerned_by(self, attachment: VolumeAttachment, caches: Caches) -> list[str]:
        is_gone = attachment.name not in caches[VolumeAttachment]
        waiting = self._attacher.nodes_waiting_for(attachment.name) if is_gone else ()
        return [attachment.spec.node_name, *waiting]

    def _users(self, attachment: str, node: str) -> Sequence[Pod]:
        wants = self._memory[node].wants if node in self._memory else Wants()
        want = wants.by_attachment.get(attachment)
        return want.pods if want else wants.kept.get(attachment, ())

    def _memory_of(self, node: Node) -> _Memory:
        return self._memory.setdefault(node.name, _Memory(node, NodeVolumes(node.name)))

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if not decisions.is_managed(node):
            self._attacher.forget(node.name)
            return
        memory = self._memory_of(node)
        memory.node = node
        present = await self._observe(memory, ctx)
        # A write that is slow or refused on one side must not hold up the other.
        for outcome in await asyncio.gather(
            self._attacher.attach(node.name, memory.wants, present, ctx),
            self._detach(memory, present, ctx, exists=True),
            return_exceptions=True,
        ):
            if outcome is not None:
                raise outcome

    async def deleted(self, key: str, ctx: Context) -> None:
        self._attacher.forget(key)
        memory = self._memory_of(Node(metadata=ObjectMeta(name=key)))
        status = NodeStatus(volumes_in_use=memory.node.status.volumes_in_use)
        memory.node = memory.node.replace(status=status)
        present = await self._observe(memory, ctx)
        await self._detach(memory, present, ctx, exists=False)
        if not present:
            del self._memory[key]

    async def _observe(self, memory: _Memory, ctx: Context) -> dict[str, VolumeAttachment]:
        """Brings `memory` up to date, and returns the node's attachments."""
        node, pacer = memory.node, Pacer()
        found = ctx.caches[VolumeAttachment].by_index(BY_NODE.name, node.name)
        present = {each.name: each for each in found}
        memory.wants = await memory.volumes.wants(found, ctx.caches)
        if memory.ours is None:
            memory.ours = {a.name async for a in pacer.each(found) if _is_for_its_volume(a, ctx)}
        ours = memory.ours.intersection(present)
        ours.update(memory.wants.by_attachment, memory.wants.kept)
        if strangers := present.keys() - ours:
            listed = {attachment_name(v.name, node.name) for v in node.status.volumes_attached}
            # One that keeps a disk from another node has thereby shown which disk it holds.
            ours |= {n for n in strangers if n in listed or self._attacher.nodes_waiting_for(n)}
            if any(name.startswith("csi-") for name in strangers - ours):
                ctx.requeue_after(LOOK_AGAIN_SECONDS)
        memory.ours = ours
        return present

    async def _detach(
        self,
        memory: _Memory,
        present: Mapping[str, VolumeAttachment],
        ctx: Context,
        *,
        exists: bool,
    ) -> None:
        node, wants, pacer = memory.node, memory.wants, Pacer()
        live = {a.name async for a in pacer.each(present.values()) if not is_going(a)}
        spare = live.intersection(memory.ours or ()).difference(wants.by_attachment, wants.kept)
        unwanted = self._overdue(memory, spare, ctx)
        leaving = decisions.detachable(unwanted, node)
        if exists:
            staying = {n async for n in pacer.each(live - leaving) if present[n].status.attached}
            await _report(node, wants, staying, ctx)
        memory.refused = {name: at for name, at in memory.refused.items() if name in leaving}
        if not leaving:
            return
        # The kubelet marks a volume as in use before it looks whether it is attached. So once
        # it is off the list, a mount that may still begin shows in a read from the server.
        with suppress(NotFound):
            node = await ctx.client.get(Node, node.name)
        safe = leaving & decisions.detachable(unwanted, node) if _is_ours(node) else set()
        if safe != leaving:
            ctx.requeue_after(LOOK_AGAIN_SECONDS)
        chosen = sorted(safe, key=lambda name: memory.refused.get(name, 0))[:_MAX_DELETES]
        errors = await asyncio.gather(*(_delete(present[name], memory, ctx) for name in chosen))
        if error := next(filter(None, errors), None):
            raise error

    def _overdue(self, memory: _Memory, unwanted: set[str], ctx: Context) -> dict[str, bool]:
        now = asyncio.get_running_loop().time()
        memory.unwanted_since = {name: memory.unwanted_since.get(name, now) for name in unwanted}
        left = {name: at + self._force_after - now for name, at in memory.unwanted_since.items()}
        for seconds in left.values():
            if 0 < seconds < math.inf:
                ctx.requeue_after(seconds)
        return {name: seconds <= 0 for name, seconds in left.items()}


def _is_ours(node: Node) -> bool:
    """A node without a UID stands in for one that was gone before we ever saw it."""
    return decisions.is_managed(node) or not node.uid


def _is_for_its_volume(attachment: VolumeAttachment, ctx: Context) -> bool:
    """Whether it has the name that a controller manager gives its PersistentVolume's."""
    volume = ctx.caches[PersistentVolume].get(attachment.spec.source.persistent_volume_name or "")
    disk = disk_of(volume) if volume else None
    return disk is not None and disk.attachment_name(attachment.spec.node_name) == attachment.name


async def _delete(
    attachment: VolumeAttachment, memory: _Memory, ctx: Context
) -> KubernetesError | None:
    try:
        with suppress(NotFound):
            await ctx.client.delete(VolumeAttachment, attachment.name, uid=attachment.uid)
    except KubernetesError as error:
        memory.refused[attachment.name] = asyncio.get_running_loop().time()
        return error
    return None


async def _report(node: Node, wants: Wants, staying: set[str], ctx: Context) -> None:
    ready = {w.disk.status_name: w for name, w in wants.by_attachment.items() if name in staying}
    before = {each.name: each for each in node.status.volumes_attached}
    names = await decide(len(before) + len(ready), decisions.reported, node, ready, staying)
    if names == list(before):
        return
    listed = [
        before.get(name) or AttachedVolume(name=name, device_path="")
        async for name in Pacer().each(names)
    ]
    changed = node.replace(status=node.status.replace(volumes_attached=listed))
    await ctx.client.replace(changed, subresource="status")
    async for name in Pacer().each(ready.keys() - before.keys()):
        message = f'AttachVolume.Attach succeeded for volume "{ready[name].disk.name}" '
        for pod in ready[name].pods:
            ctx.event(pod, "SuccessfulAttachVolume", message)
