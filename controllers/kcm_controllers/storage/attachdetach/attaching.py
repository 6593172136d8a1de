"""Creating attachments, so that a disk with one writer is never on two nodes."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from kcm_controllers.storage import in_tree
from kcm_controllers.storage.attachdetach.decisions import multi_attach_message
from kcm_controllers.storage.attachdetach.disks import Disk
from kcm_controllers.storage.attachdetach.wants import Want, Wants
from pyinformer import Context, Index
from pyinformer.api.core.v1 import Pod
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.client import AlreadyExists, KubernetesError
from pyinformer.runtime import Pacer

BY_NODE = Index(VolumeAttachment, "node", lambda each: [each.spec.node_name])
LOOK_AGAIN_SECONDS = 5

# A reconcile creates only so many, or one pod with thousands of volumes would hold up its node.
_MAX_CREATES = 10
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 122


@dataclass
class _Attempts:
    """What one node's last reconcile left unfinished. The keys are its attachments' names."""

    creating: set[str] = field(default_factory=set)
    blocked: dict[str, dict[str, str]] = field(default_factory=dict)
    """The attachments that are in the way, each with its node."""
    failed: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The time of the next try, and the length of the wait for it."""
    told: set[tuple[str, str, str]] = field(default_factory=set)
    """The warnings that pods have had and that still hold."""


def _in_turns(missing: dict[str, Want]) -> Iterator[tuple[str, Want]]:
    """Takes one from each namespace, and then the next from each."""
    groups: dict[str, list[tuple[str, Want]]] = {}
    for name, want in missing.items():
        groups.setdefault(want.pods[0].namespace, []).append((name, want))
    return filter(None, chain.from_iterable(zip_longest(*groups.values())))


def _attach_failed(disk: Disk, why: str) -> str:
    return f'AttachVolume.Attach failed for volume "{disk.name}" : {why}'


class Attacher:
    def __init__(self, users: Callable[[str, str], Sequence[Pod]]) -> None:
        """`users` gives the pods that want an attachment, from its name and its node."""
        self._users = users
        self._attempts: dict[str, _Attempts] = {}
        self._waiting: dict[str, set[str]] = {}

    def nodes_waiting_for(self, attachment: str) -> Collection[str]:
        return self._waiting.get(attachment, ())

    def forget(self, node: str) -> None:
        if attempts := self._attempts.pop(node, None):
            for name in list(attempts.blocked):
                self._unblock(node, name, attempts)

    def _unblock(self, node: str, name: str, attempts: _Attempts) -> None:
        for other in attempts.blocked.pop(name, ()):
            self._waiting[other].discard(node)
            if not self._waiting[other]:
                del self._waiting[other]

    def _holders(self, disk: Disk, node: str, ctx: Context) -> dict[str, str]:
        """Returns the disk's attachments to other nodes, those still being detached included.

        Only an attachment's name says which disk it holds, since its PersistentVolume may be gone
        or replaced. So each node's name for this disk is looked up, at about 1 µs a node.
        """
        cached = ctx.caches[VolumeAttachment]
        creating = {other: each.creating for other, each in self._attempts.items() if each.creating}
        nodes = {*map(str, cached.index_values(BY_NODE.name)), *creating} - {node}
        return {
            name: other
            for other, name in disk.attachment_names(nodes)
            if name in cached or name in creating.get(other, ())
        }

    def _is_blocked(self, name: str, disk: Disk, node: str, ctx: Context) -> bool:
        attempts, cached = self._attempts[node], ctx.caches[VolumeAttachment]
        if disk.is_shareable or not any(each in cached for each in attempts.blocked.get(name, ())):
            self._unblock(node, name, attempts)
            if disk.is_shareable or not (holders := self._holders(disk, node, ctx)):
                return False
            attempts.blocked[name] = holders
            for other in holders:
                self._waiting.setdefault(other, set()).add(node)
                if other not in cached:
                    # Its create may fail, and no event would tell of that.
                    ctx.requeue_after(LOOK_AGAIN_SECONDS)
        return True

    async def attach(
        self, node: str, wants: Wants, present: Mapping[str, VolumeAttachment], ctx: Context
    ) -> None:
        attempts, pacer = self._attempts.setdefault(node, _Attempts()), Pacer()
        # The caches show the last reconcile's writes by now.
        attempts.creating = set()
        missing = {name: want for name, want in wants.by_attachment.items() if name not in present}
        for name in attempts.blocked.keys() - missing.keys():
            self._unblock(node, name, attempts)
        attempts.failed = {name: each for name, each in attempts.failed.items() if name in missing}
        async for name, want in pacer.each(_in_turns(missing)):
            retry_at, _ = attempts.failed.get(name, (0, 0))
            if (wait := retry_at - asyncio.get_running_loop().time()) > 0:
                ctx.requeue_after(wait)
            elif len(attempts.creating) == _MAX_CREATES:
                ctx.requeue_after(0)
                break
            elif not self._is_blocked(name, want.disk, node, ctx):
                # No await may come between the check and this line.
                attempts.creating.add(name)
        async with asyncio.TaskGroup() as group:
            for name in attempts.creating:
                group.create_task(self._create(name, missing[name], node, ctx))
        await self._warn(attempts, wants, present, ctx)

    async def _create(self, name: str, want: Want, node: str, ctx: Context) -> None:
        attempts = self._attempts[node]
        try:
            with suppress(AlreadyExists):
                await ctx.client.create(want.disk.attachment(node))
        except KubernetesError as error:
            _, waited = attempts.failed.get(name, (0, 0))
            wait = min(2 * waited or _FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS)
            attempts.failed[name] = asyncio.get_running_loop().time() + wait, wait
            ctx.requeue_after(0)
            why = f"kubernetes.io/csi: attacher.Attach failed: {error}"
            for pod in want.pods:
                ctx.event(pod, "FailedAttachVolume", _attach_failed(want.disk, why), warning=True)

    async def _warn(
        self,
        attempts: _Attempts,
        wants: Wants,
        present: Mapping[str, VolumeAttachment],
        ctx: Context,
    ) -> None:
        told, attempts.told = attempts.told, set()

        def is_news(pod: Pod, subject: str, problem: str) -> bool:
            attempts.told.add(warning := (pod.uid, subject, problem))
            return warning not in told

        for pod, kind in wants.unsupported:
            if is_news(pod, kind, "unsupported"):
                message = in_tree.unsupported(f"attaching a volume of type {kind}")
                ctx.event(pod, "FailedAttachVolume", message, warning=True)
        pacer = Pacer()
        async for name, want in pacer.each(wants.by_attachment.items()):
            error = present[name].status.attach_error if name in present else None
            holders = attempts.blocked.get(name)
            if not error and not holders:
                continue
            async for pod in pacer.each(want.pods):
                if not is_news(pod, name, error.message if error else "blocked"):
                    continue
                if error:
                    message = _attach_failed(want.disk, error.message)
                else:
                    users = [u for each in (holders or {}).items() for u in self._users(*each)]
                    message = multi_attach_message(want.disk.name, pod.namespace, users)
                ctx.event(pod, "FailedAttachVolume", message, warning=True)
