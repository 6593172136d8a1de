"""One node at a time. The VolumeAttachments are the record of what is attached, so a restart
rebuilds everything but how long a volume has been unwanted."""

import asyncio
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach import decisions, triggers, wants
from kcm_controllers.storage.attachdetach.names import status_name
from kcm_controllers.storage.attachdetach.wants import Want
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM
from pyinformer import Context, Controller, Index
from pyinformer.api.core.v1 import Node, NodeStatus, PersistentVolume, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec
from pyinformer.client import AlreadyExists, NotFound

_OUR_NAME = re.compile(r"csi-[0-9a-f]{64}")
_LOOK_AGAIN_SECONDS = 5
_BY_NODE = Index(VolumeAttachment, "node", lambda each: [each.spec.node_name])
_BY_VOLUME = Index(VolumeAttachment, "volume", lambda a: [a.spec.source.persistent_volume_name])
_BY_HANDLE = Index(PersistentVolume, "handle", lambda volume: [status_name(volume)])


@dataclass
class _Memory:
    node: Node
    """As last seen, which stands in for it after its deletion."""
    unwanted_since: dict[str, float] = field(default_factory=dict)
    told: set[tuple[str, str]] = field(default_factory=set)
    """The warnings that pods have had and that still hold."""


class AttachDetachController(Controller[Node]):
    def __init__(self, *, force_after: float = 360) -> None:
        """A mounted volume leaves a node that is not ready `force_after` seconds after its pod."""
        super().__init__(
            Node,
            name="attachdetach-controller",
            when=triggers.node_changed,
            watches=triggers.WATCHES,
            indexes=[_BY_NODE, _BY_VOLUME, _BY_HANDLE, wants.PODS_BY_NODE, PODS_BY_CLAIM],
        )
        self._force_after = force_after
        self._memory: dict[str, _Memory] = {}
        # For each node, the volumes with an attachment that the cache may not show yet.
        self._attaching: dict[str, set[str]] = {}

    async def reconcile(self, node: Node, ctx: Context) -> None:
        self._attaching.pop(node.name, None)
        if decisions.is_managed(node):
            memory = self._memory.setdefault(node.name, _Memory(node))
            memory.node = node
            await self._sync(memory, ctx, exists=True)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._attaching.pop(key, None)
        memory = self._memory.setdefault(key, _Memory(Node(metadata=ObjectMeta(name=key))))
        status = NodeStatus(volumes_in_use=memory.node.status.volumes_in_use)
        memory.node = memory.node.replace(status=status)
        await self._sync(memory, ctx, exists=False)
        if not ctx.caches[VolumeAttachment].by_index(_BY_NODE.name, key):
            del self._memory[key]

    async def _sync(self, memory: _Memory, ctx: Context, *, exists: bool) -> None:
        node = memory.node
        wanted = wants.wanted_on(node.name, ctx.caches)
        present = {
            a.name: a for a in ctx.caches[VolumeAttachment].by_index(_BY_NODE.name, node.name)
        }
        foreign = {name for name, each in present.items() if not _is_ours(each, ctx)}
        live = {n: a for n, a in present.items() if not a.metadata.deletion_timestamp}
        unwanted = self._overdue(memory, live.keys() - wanted.keys() - foreign, ctx)
        leaving = {n for n, late in unwanted.items() if decisions.may_detach(n, node, overdue=late)}
        if exists:
            attached = {name for name, each in live.items() if each.status.attached}
            await _report(node, wanted, attached - leaving - foreign, foreign, ctx)
        if leaving:
            # The kubelet marks a volume as in use before it looks whether it is attached. So once
            # it is off the list, a mount that may still begin shows in a read from the server.
            with suppress(NotFound):
                node = await ctx.client.get(Node, node.name)
            for name in leaving:
                if _is_ours_to_change(node) and decisions.may_detach(
                    name, node, overdue=unwanted[name]
                ):
                    with suppress(NotFound):
                        await ctx.client.delete(VolumeAttachment, name, uid=live[name].uid)
                else:
                    ctx.requeue_after(_LOOK_AGAIN_SECONDS)
        if exists:
            await self._attach(memory, wanted, present, ctx)

    def _overdue(self, memory: _Memory, unwanted: set[str], ctx: Context) -> dict[str, bool]:
        now = asyncio.get_running_loop().time()
        memory.unwanted_since = {name: memory.unwanted_since.get(name, now) for name in unwanted}
        left = {name: at + self._force_after - now for name, at in memory.unwanted_since.items()}
        for seconds in left.values():
            if 0 < seconds < math.inf:
                ctx.requeue_after(seconds)
        return {name: seconds <= 0 for name, seconds in left.items()}

    async def _attach(
        self,
        memory: _Memory,
        wanted: dict[str, Want],
        present: dict[str, VolumeAttachment],
        ctx: Context,
    ) -> None:
        node = memory.node.name
        problems = [
            (pod, in_tree.unsupported(f"attaching a volume of type {kind}"))
            for pod, kind in wants.beyond_us(node, ctx.caches)
        ]
        missing: dict[str, Want] = {}
        for name, want in wanted.items():
            if name in present:
                if error := present[name].status.attach_error:
                    text = f'AttachVolume.Attach failed for volume "{want.volume.name}" : '
                    problems += [(pod, text + error.message) for pod in want.pods]
            elif elsewhere := self._holders(want, node, ctx):
                users = wants.users_of(want.volume, ctx.caches)
                holders = [pod for pod in users if pod.spec.node_name in elsewhere]
                for pod in want.pods:
                    problems.append(
                        (pod, decisions.multi_attach_message(want.volume, pod, holders))
                    )
                ctx.requeue_after(_LOOK_AGAIN_SECONDS)
            else:
                self._attaching.setdefault(node, set()).add(want.name_in_status)
                missing[name] = want
        _warn_once(memory, problems, ctx)
        for name, want in missing.items():
            with suppress(AlreadyExists):
                await ctx.client.create(_attachment(name, want.volume, node))

    def _holders(self, want: Want, node: str, ctx: Context) -> set[str]:
        """The other nodes in the way. One that is still detaching it counts."""
        if decisions.is_shareable(want.volume):
            return set()
        found = {other for other, names in self._attaching.items() if want.name_in_status in names}
        for twin in ctx.caches[PersistentVolume].by_index(_BY_HANDLE.name, want.name_in_status):
            attachments = ctx.caches[VolumeAttachment].by_index(_BY_VOLUME.name, twin.name)
            found.update(each.spec.node_name for each in attachments)
        return found - {node}


def _is_ours_to_change(node: Node) -> bool:
    """A node without a UID stands in for one that was gone before we ever saw it."""
    return decisions.is_managed(node) or not node.uid


def _is_ours(attachment: VolumeAttachment, ctx: Context) -> bool:
    """The Go binary also makes them for in-tree volumes, which are left as they are."""
    name = attachment.spec.source.persistent_volume_name
    if not name or not _OUR_NAME.fullmatch(attachment.name):
        return False
    volume = ctx.caches[PersistentVolume].get(name)
    return volume is None or volume.spec.csi is not None


def _attachment(name: str, volume: PersistentVolume, node: str) -> VolumeAttachment:
    assert volume.spec.csi is not None
    source = VolumeAttachmentSource(persistent_volume_name=volume.name)
    spec = VolumeAttachmentSpec(attacher=volume.spec.csi.driver, node_name=node, source=source)
    return VolumeAttachment(metadata=ObjectMeta(name=name), spec=spec)


async def _report(
    node: Node, wanted: dict[str, Want], staying: set[str], foreign: set[str], ctx: Context
) -> None:
    ready = [want for name, want in wanted.items() if name in staying]
    listed = decisions.reported(node, [want.name_in_status for want in ready], staying, foreign)
    if listed == node.status.volumes_attached:
        return
    await ctx.set_status(node, node.status.replace(volumes_attached=listed))
    for want in ready:
        if all(each.name != want.name_in_status for each in node.status.volumes_attached):
            message = f'AttachVolume.Attach succeeded for volume "{want.volume.name}" '
            for pod in want.pods:
                ctx.event(pod, "SuccessfulAttachVolume", message)


def _warn_once(memory: _Memory, problems: list[tuple[Pod, str]], ctx: Context) -> None:
    current = {(pod.uid, message): pod for pod, message in problems}
    for (uid, message), pod in current.items():
        if (uid, message) not in memory.told:
            ctx.event(pod, "FailedAttachVolume", message, warning=True)
    memory.told = set(current)
