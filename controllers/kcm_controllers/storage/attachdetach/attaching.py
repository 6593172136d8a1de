"""Creates VolumeAttachments, and never attaches a single-node disk to a second node."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach.decisions import multi_attach_message
from kcm_controllers.storage.attachdetach.desired_state import DesiredAttachment, DesiredState
from kcm_controllers.storage.attachdetach.disks import Disk
from kcm_controllers.storage.attachdetach.metrics import Operations
from pyinformer import Context, Index
from pyinformer.api.core.v1 import Pod
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.client import AlreadyExists, KubernetesError
from pyinformer.runtime import Pacer
from pyinformer.workqueue import backoff

BY_NODE = Index(VolumeAttachment, "node", lambda each: [each.spec.node_name])
RECHECK_SECONDS = 5

Start = Callable[[Coroutine[Any, Any, None]], None]
"""Runs a request in a task that ends before the reconcile does."""

# A pass creates at most this many, or one pod with thousands of volumes would block its node.
_MAX_CREATES = 10
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 122


@dataclass
class _AttachState:
    """One node's unfinished attach operations, keyed by attachment name."""

    creating: set[str] = field(default_factory=set)
    blocked: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each blocked attachment, the disk's attachments on other nodes, each with its node."""
    failed: dict[str, tuple[float, int]] = field(default_factory=dict)
    """For each failed create, the time of the next try and the number of failures."""
    warned: set[tuple[str, str, str]] = field(default_factory=set)
    """The warnings already sent that still apply, as (pod UID, subject, problem)."""


def _round_robin(missing: dict[str, DesiredAttachment]) -> Iterator[tuple[str, DesiredAttachment]]:
    """Yields one attachment from each namespace in turn, so that no namespace starves another."""
    groups: dict[str, list[tuple[str, DesiredAttachment]]] = {}
    for name, wanted in missing.items():
        groups.setdefault(wanted.pods[0].namespace, []).append((name, wanted))
    return filter(None, chain.from_iterable(zip_longest(*groups.values())))


def _attach_failed(disk: Disk, why: str) -> str:
    return f'AttachVolume.Attach failed for volume "{disk.name}" : {why}'


class Attacher:
    def __init__(self, users: Callable[[str, str], Sequence[Pod]], operations: Operations) -> None:
        """`users(attachment, node)` returns the pods that need that attachment."""
        self._users = users
        self._operations = operations
        self._states: dict[str, _AttachState] = {}
        self._waiting: dict[str, set[str]] = {}

    def nodes_waiting_for(self, attachment: str) -> Collection[str]:
        return self._waiting.get(attachment, ())

    def forget(self, node: str) -> None:
        if state := self._states.pop(node, None):
            for name in list(state.blocked):
                self._unblock(node, name, state)

    def _unblock(self, node: str, name: str, state: _AttachState) -> None:
        for other in state.blocked.pop(name, ()):
            self._waiting[other].discard(node)
            if not self._waiting[other]:
                del self._waiting[other]

    def _attachments_elsewhere(self, disk: Disk, node: str, ctx: Context) -> dict[str, str]:
        """Returns the disk's attachments to other nodes, including those still being detached.

        Only an attachment's name identifies its disk, since its PersistentVolume may be gone or
        replaced. So this computes and looks up the disk's name for each node, at about 1 µs a node.
        """
        cached = ctx.caches[VolumeAttachment]
        creating = {other: each.creating for other, each in self._states.items() if each.creating}
        nodes = {*map(str, cached.index_values(BY_NODE.name)), *creating} - {node}
        return {
            name: other
            for other, name in disk.attachment_names(nodes)
            if name in cached or name in creating.get(other, ())
        }

    def _is_blocked(self, name: str, disk: Disk, node: str, ctx: Context) -> bool:
        state, cached = self._states[node], ctx.caches[VolumeAttachment]
        if disk.is_shareable or not any(each in cached for each in state.blocked.get(name, ())):
            self._unblock(node, name, state)
            if disk.is_shareable or not (holders := self._attachments_elsewhere(disk, node, ctx)):
                return False
            state.blocked[name] = holders
            for other in holders:
                self._waiting.setdefault(other, set()).add(node)
                if other not in cached:
                    # The other attachment is still being created, and no event would report a
                    # failure.
                    ctx.requeue_after(RECHECK_SECONDS)
        return True

    def begin_reconcile(self, node: str) -> None:
        """The previous reconcile's creates are in the cache by now."""
        self._states.setdefault(node, _AttachState()).creating = set()

    async def attach(
        self,
        node: str,
        desired: DesiredState,
        present: Mapping[str, VolumeAttachment],
        ctx: Context,
        start: Start,
    ) -> None:
        """Starts to create missing attachments, other than those that this reconcile has sent."""
        state, pacer, started = self._states[node], Pacer(), 0
        missing = {
            name: wanted for name, wanted in desired.by_attachment.items() if name not in present
        }
        for name in state.blocked.keys() - missing.keys():
            self._unblock(node, name, state)
        state.failed = {name: each for name, each in state.failed.items() if name in missing}
        async for name, wanted in pacer.each(_round_robin(missing)):
            retry_at, _ = state.failed.get(name, (0, 0))
            if (wait := retry_at - asyncio.get_running_loop().time()) > 0:
                ctx.requeue_after(wait)
            elif name in state.creating:
                continue
            elif started == _MAX_CREATES:
                ctx.requeue_after(0)
                break
            elif not self._is_blocked(name, wanted.disk, node, ctx):
                # No await may come between the check and this line, or two nodes could both pass
                # it.
                state.creating.add(name)
                start(self._create(name, wanted, node, ctx))
                started += 1
        await self._warn(state, desired, present, ctx)

    async def _create(self, name: str, wanted: DesiredAttachment, node: str, ctx: Context) -> None:
        state, attachment = self._states[node], wanted.disk.attachment(node)
        self._operations.start("volume_attach", attachment, ctx.caches)
        try:
            with suppress(AlreadyExists):
                await ctx.client.create(attachment)
        except KubernetesError as error:
            self._operations.end(name, succeeded=False)
            failures = state.failed.get(name, (0, 0))[1] + 1
            wait = backoff(failures, _FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS)
            state.failed[name] = asyncio.get_running_loop().time() + wait, failures
            ctx.requeue_after(0)
            why = f"kubernetes.io/csi: attacher.Attach failed: {error}"
            for pod in wanted.pods:
                ctx.event(pod, "FailedAttachVolume", _attach_failed(wanted.disk, why), warning=True)

    async def _warn(
        self,
        state: _AttachState,
        desired: DesiredState,
        present: Mapping[str, VolumeAttachment],
        ctx: Context,
    ) -> None:
        warned, state.warned = state.warned, set()

        def is_new_warning(pod: Pod, subject: str, problem: str) -> bool:
            state.warned.add(warning := (pod.uid, subject, problem))
            return warning not in warned

        for pod, kind in desired.unsupported:
            if is_new_warning(pod, kind, "unsupported"):
                message = in_tree.unsupported(f"attaching a volume of type {kind}")
                ctx.event(pod, "FailedAttachVolume", message, warning=True)
        pacer = Pacer()
        async for name, wanted in pacer.each(desired.by_attachment.items()):
            error = present[name].status.attach_error if name in present else None
            holders = state.blocked.get(name)
            if not error and not holders:
                continue
            async for pod in pacer.each(wanted.pods):
                if not is_new_warning(pod, name, error.message if error else "blocked"):
                    continue
                if error:
                    message = _attach_failed(wanted.disk, error.message)
                else:
                    users = [u for each in (holders or {}).items() for u in self._users(*each)]
                    message = multi_attach_message(wanted.disk.name, pod.namespace, users)
                ctx.event(pod, "FailedAttachVolume", message, warning=True)
