"""Reconciles each node's VolumeAttachments and `status.volumesAttached` with its pods.

The VolumeAttachments are the only record of what is attached.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import get_named
from kcm_controllers.common.metrics import observing
from kcm_controllers.common.nodes import has_out_of_service_taint, is_ready
from kcm_controllers.common.pods import is_active
from kcm_controllers.common.writes import delete, unless_gone
from kcm_controllers.storage.attachdetach import decisions, desired_state, metrics
from kcm_controllers.storage.attachdetach.attaching import BY_NODE, RECHECK_SECONDS, Attacher
from kcm_controllers.storage.attachdetach.desired_state import (
    PODS_BY_NODE,
    DesiredState,
    NodeVolumes,
)
from kcm_controllers.storage.attachdetach.disks import attachment_name, disk_of
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, needs_volumes
from kcm_controllers.storage.protection import is_being_deleted
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import (
    AttachedVolume,
    Node,
    NodeStatus,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import CSIDriver, CSINode, VolumeAttachment
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches, Pacer
from pyinformer.workqueue import ExponentialRateLimiter

T = TypeVar("T")

_MAX_DELETES = 10
_SLOW_REQUEST_SECONDS = 1


def _changed(fields: Callable[[T | None], object]) -> Callable[[T | None, T | None], bool]:
    return lambda old, new: fields(old) != fields(new)


def _node_fields(node: Node | None) -> object:
    if node is None or not decisions.is_managed(node):
        return None
    attached = [each.name for each in node.status.volumes_attached]
    return attached, node.status.volumes_in_use, has_out_of_service_taint(node), is_ready(node)


node_changed = _changed(_node_fields)


def _pod_changed(old: Pod | None, new: Pod | None) -> bool:
    if not old or not new or (old.uid, old.spec.node_name) != (new.uid, new.spec.node_name):
        return True
    if (is_active(old) and is_active(new)) or not desired_state.node_if_it_has_volumes(new):
        return False
    return needs_volumes(old) != needs_volumes(new)


def _claim_fields(claim: PersistentVolumeClaim | None) -> object:
    if claim is None or claim.status.phase != "Bound":
        return None
    return claim.uid, claim.spec.volume_name, claim.controller_ref and claim.controller_ref.uid


def _volume_fields(volume: PersistentVolume | None) -> object:
    if volume is None or volume.spec.claim_ref is None:
        return None
    return volume.spec.claim_ref.uid, disk_of(volume)


def _nodes_using(claim: str, caches: Caches) -> set[str]:
    return {pod.spec.node_name for pod in caches[Pod].by_index(PODS_BY_CLAIM.name, claim)} - {""}


def _by_volume(volume: PersistentVolume, caches: Caches) -> set[str]:
    reference = volume.spec.claim_ref
    return _nodes_using(f"{reference.namespace}/{reference.name}", caches) if reference else set()


WATCHES: list[Watch[Any]] = [
    Watch(Pod, lambda pod, _: desired_state.node_if_it_has_volumes(pod), when=_pod_changed),
    Watch(
        PersistentVolumeClaim,
        lambda claim, caches: _nodes_using(claim.key, caches),
        when=_changed(_claim_fields),
    ),
    Watch(PersistentVolume, _by_volume, when=_changed(_volume_fields)),
    Watch(CSINode, lambda node, _: [node.name], when=_changed(desired_state.migrates_portworx)),
    Watch(
        CSIDriver,
        lambda _, caches: map(str, caches[Pod].index_values(desired_state.PODS_BY_NODE.name)),
        when=_changed(desired_state.needs_attaching),
    ),
]
"""Thousands of pods may share a volume, so each watch passes only the changes that matter."""


@dataclass
class _NodeState:
    node: Node
    """The node as last seen, which is still needed after its deletion."""
    volumes: NodeVolumes
    desired: DesiredState = field(default_factory=DesiredState)
    managed: set[str] | None = None
    """The attachments that this controller may delete. It is None before the first reconcile."""
    unwanted_since: dict[str, float] = field(default_factory=dict)
    failed_deletes: dict[str, float] = field(default_factory=dict)
    """The time at which each attachment's delete last failed."""


@dataclass
class _Requests:
    """One reconcile's creates and deletes of attachments, each of which has a task."""

    group: asyncio.TaskGroup
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    deleting: set[str] = field(default_factory=set)
    errors: list[KubernetesError] = field(default_factory=list)

    def start(self, request: Coroutine[Any, Any, None]) -> None:
        self.tasks.append(self.group.create_task(request))


class AttachDetachController(Controller[Node]):
    def __init__(self, *, force_after: float = 360) -> None:
        """`force_after` is the timeout in seconds for force-detaching from an unready node."""
        self._operations = metrics.Operations()
        super().__init__(
            Node,
            name="attachdetach-controller",
            when=node_changed,
            watches=[
                *WATCHES,
                Watch(VolumeAttachment, self._affected_nodes),
                observing(VolumeAttachment, self._operations.note),
            ],
            indexes=[BY_NODE, PODS_BY_NODE, PODS_BY_CLAIM],
            workers=20,
            rate_limiter=ExponentialRateLimiter(0.1, 122),
        )
        self._force_after = force_after
        self._states: dict[str, _NodeState] = {}
        self._attacher = Attacher(self._users, self._operations)
        self.gauges = metrics.gauges(self._desired_states)

    def _desired_states(self, caches: Caches) -> Iterator[tuple[str, DesiredState]]:
        for name, state in self._states.copy().items():
            if (node := caches[Node].get(name)) and decisions.is_managed(node):
                yield name, state.desired

    def _affected_nodes(self, attachment: VolumeAttachment, caches: Caches) -> list[str]:
        is_gone = attachment.name not in caches[VolumeAttachment]
        waiting = self._attacher.nodes_waiting_for(attachment.name) if is_gone else ()
        return [attachment.spec.node_name, *waiting]

    def _users(self, attachment: str, node: str) -> Sequence[Pod]:
        desired = self._states[node].desired if node in self._states else DesiredState()
        wanted = desired.by_attachment.get(attachment)
        return wanted.pods if wanted else desired.kept.get(attachment, ())

    def _state_of(self, node: Node) -> _NodeState:
        return self._states.setdefault(node.name, _NodeState(node, NodeVolumes(node.name)))

    async def reconcile(self, node: Node, ctx: Context) -> None:
        if not decisions.is_managed(node):
            self._attacher.forget(node.name)
            return
        state = self._state_of(node)
        state.node = node
        self._attacher.begin_reconcile(node.name)
        await self._sync(state, ctx, exists=True)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._attacher.forget(key)
        state = self._state_of(Node(metadata=ObjectMeta(name=key)))
        status = NodeStatus(volumes_in_use=state.node.status.volumes_in_use)
        state.node = state.node.replace(status=status)
        await self._sync(state, ctx, exists=False)
        if not ctx.caches[VolumeAttachment].count_by_index(BY_NODE.name, key):
            del self._states[key]

    async def _sync(self, state: _NodeState, ctx: Context, *, exists: bool) -> None:
        """Makes a pass over the node's volumes, and more of them while one of its requests is slow.

        A node has one reconcile at a time, so that request would otherwise hold its other volumes.
        """
        if state.managed:  # The previous reconcile's creates are in the cache by now.
            state.managed = set(filter(ctx.caches[VolumeAttachment].get, state.managed))
        async with asyncio.TaskGroup() as group:
            requests = _Requests(group)
            await self._pass(state, requests, ctx, exists=exists)
            slow = set(requests.tasks)
            while slow and (slow := (await asyncio.wait(slow, timeout=_SLOW_REQUEST_SECONDS))[1]):
                if exists and not _refresh_node(state, ctx):
                    break
                await self._pass(state, requests, ctx, exists=exists)
        if requests.errors:
            raise requests.errors[0]

    async def _pass(
        self, state: _NodeState, requests: _Requests, ctx: Context, *, exists: bool
    ) -> None:
        present = await self._observe(state, ctx)
        if exists:
            await self._attacher.attach(
                state.node.name, state.desired, present, ctx, requests.start
            )
        try:
            await self._detach(state, present, requests, ctx, exists=exists)
        except KubernetesError as error:
            requests.errors.append(error)

    async def _observe(self, state: _NodeState, ctx: Context) -> dict[str, VolumeAttachment]:
        """Updates `state` from the caches, and returns the node's attachments by name."""
        node, pacer = state.node, Pacer()
        found = ctx.caches[VolumeAttachment].by_index(BY_NODE.name, node.name)
        present = {each.name: each for each in found}
        state.desired = await state.volumes.desired_state(found, ctx.caches)
        if state.managed is None:
            state.managed = {a.name async for a in pacer.each(found) if _is_for_its_volume(a, ctx)}
        managed = state.managed.union(state.desired.by_attachment, state.desired.kept)
        if unknown := present.keys() - managed:
            listed = {attachment_name(v.name, node.name) for v in node.status.volumes_attached}
            # An attachment that blocks another node has a known disk's name, so it is managed.
            managed |= {n for n in unknown if n in listed or self._attacher.nodes_waiting_for(n)}
            if any(name.startswith("csi-") for name in unknown - managed):
                ctx.requeue_after(RECHECK_SECONDS)
        state.managed = managed
        return present

    async def _detach(
        self,
        state: _NodeState,
        present: Mapping[str, VolumeAttachment],
        requests: _Requests,
        ctx: Context,
        *,
        exists: bool,
    ) -> None:
        node, desired, pacer = state.node, state.desired, Pacer()
        live = {a.name async for a in pacer.each(present.values()) if not is_being_deleted(a)}
        live -= requests.deleting
        unneeded = live.intersection(state.managed or ()).difference(
            desired.by_attachment, desired.kept
        )
        unwanted = self._overdue(state, unneeded, ctx)
        leaving = decisions.detachable(unwanted, node)
        if exists:
            staying = {n async for n in pacer.each(live - leaving) if present[n].status.attached}
            with unless_gone(node):
                state.node = await _update_node_status(node, desired, staying, ctx)
        state.failed_deletes = {
            name: at for name, at in state.failed_deletes.items() if name in present
        }
        if not leaving:
            return
        # The kubelet adds a volume to `volumesInUse` before it checks `volumesAttached`. The volume
        # has now left `volumesAttached`, so a live read shows any mount that can still begin.
        node = await get_named(ctx.client, Node, node.name) or node.replace(
            status=node.status.replace(volumes_attached=None)
        )
        safe = leaving & decisions.detachable(unwanted, node) if _may_detach_from(node) else set()
        safe -= {attachment_name(each.name, node.name) for each in node.status.volumes_attached}
        if safe != leaving:
            ctx.requeue_after(RECHECK_SECONDS)
        chosen = sorted(safe, key=lambda name: state.failed_deletes.get(name, 0))[:_MAX_DELETES]
        requests.deleting.update(chosen)
        metrics.count_forced(chosen, node)
        for name in chosen:
            requests.start(self._delete(present[name], state, requests, ctx))

    async def _delete(
        self, attachment: VolumeAttachment, state: _NodeState, requests: _Requests, ctx: Context
    ) -> None:
        self._operations.start("volume_detach", attachment, ctx.caches)
        try:
            if not await delete(ctx.client, attachment):
                self._operations.end(attachment.name, succeeded=True)
        except KubernetesError as error:
            self._operations.end(attachment.name, succeeded=False)
            state.failed_deletes[attachment.name] = asyncio.get_running_loop().time()
            requests.errors.append(error)

    def _overdue(self, state: _NodeState, unwanted: set[str], ctx: Context) -> dict[str, bool]:
        """Returns, for each unwanted attachment, whether its force-detach timeout has passed."""
        now = asyncio.get_running_loop().time()
        state.unwanted_since = {name: state.unwanted_since.get(name, now) for name in unwanted}
        left = {name: at + self._force_after - now for name, at in state.unwanted_since.items()}
        for seconds in left.values():
            if 0 < seconds < math.inf:
                ctx.requeue_after(seconds)
        return {name: seconds <= 0 for name, seconds in left.items()}


def _refresh_node(state: _NodeState, ctx: Context) -> bool:
    """Takes the cache's newest node, and returns False if there is none that is still managed.

    `volumesAttached` stays as this reconcile has written it, which the cache may not show yet.
    """
    cached = ctx.caches[Node].get(state.node.name)
    if cached is None or cached.uid != state.node.uid or not decisions.is_managed(cached):
        return False
    listed = state.node.status.volumes_attached
    state.node = cached.replace(status=cached.status.replace(volumes_attached=listed))
    return True


def _may_detach_from(node: Node) -> bool:
    """A node without a UID is a placeholder for one that was deleted before kcm saw it."""
    return decisions.is_managed(node) or not node.uid


def _is_for_its_volume(attachment: VolumeAttachment, ctx: Context) -> bool:
    """Returns whether the attachment has the name that is derived from its PersistentVolume."""
    volume = ctx.caches[PersistentVolume].get(attachment.spec.source.persistent_volume_name or "")
    disk = disk_of(volume) if volume else None
    return disk is not None and disk.attachment_name(attachment.spec.node_name) == attachment.name


async def _update_node_status(
    node: Node, desired: DesiredState, staying: set[str], ctx: Context
) -> Node:
    """Writes `volumesAttached`. No one else writes that field, so the patch needs no version."""
    ready = {w.disk.status_name: w for name, w in desired.by_attachment.items() if name in staying}
    before = {each.name: each for each in node.status.volumes_attached}
    names = await decide(len(before) + len(ready), decisions.reported, node, ready, staying)
    if names == list(before):
        return node
    listed = [
        before.get(name) or AttachedVolume(name=name, device_path="")
        async for name in Pacer().each(names)
    ]
    patch = {"metadata": {"uid": node.uid}, "status": {"volumesAttached": listed or None}}
    node = await ctx.client.patch(Node, node.name, patch, subresource="status")
    async for name in Pacer().each(ready.keys() - before.keys()):
        message = f'AttachVolume.Attach succeeded for volume "{ready[name].disk.name}" '
        for pod in ready[name].pods:
            ctx.event(pod, "SuccessfulAttachVolume", message)
    return node
