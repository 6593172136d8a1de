"""Carrying out one step of a Job, whether or not the server takes its status."""

import asyncio
from functools import partial

import anyio

from kcm_controllers.workloads.job import finalizers
from kcm_controllers.workloads.job.plan import Plan
from kcm_controllers.workloads.pod_writes import all_at_once, create_each, delete_pods
from pyinformer import Context
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from pyinformer.client import Conflict, NotFound

_STATUS_TIMEOUT = 1
"""The seconds for which creating and deleting pods waits for the answer to the status."""


class Writer:
    """The status is sent first, so that a step that rests on an outdated Job ends in a conflict.

    Only the counting of pods needs the status to be stored.
    """

    def __init__(self, job: Job, step: Plan, ctx: Context, *, despite_conflict: bool) -> None:
        self._job = job
        self._step = step
        self._ctx = ctx
        self._despite_conflict = despite_conflict
        self._answered = asyncio.Event()
        self.is_stored = False
        self.had_conflict = False
        self.is_outdated = False

    async def write(self) -> None:
        resizes = self._step.create or self._step.delete
        if error := await all_at_once([self._count, self._resize] if resizes else [self._count]):
            raise error

    async def _count(self) -> None:
        job, step, ctx = self._job, self._step, self._ctx
        try:
            await ctx.set_status(job, step.status)
            self.is_stored = True
        except NotFound:
            self.is_outdated = True
            return
        except Conflict:
            self.had_conflict, self.is_outdated = True, not self._despite_conflict
            raise
        finally:
            self._answered.set()
        for notice in step.notices:
            ctx.event(job, notice.reason, notice.message, warning=notice.warning)
        if error := await all_at_once(partial(finalizers.release, ctx, p) for p in step.release):
            raise error

    async def _resize(self) -> None:
        with anyio.move_on_after(_STATUS_TIMEOUT):
            await self._answered.wait()
        if self.is_outdated:
            return
        await create_each(self._ctx, self._job, self._step.create)
        if error := await all_at_once(partial(self._remove, pod) for pod in self._step.delete):
            raise error

    async def _remove(self, pod: Pod) -> None:
        """A failing Job's pod is to be counted, so it keeps its finalizer until it is listed."""
        step = self._step
        if not step.keeps_finalizers and (self.is_stored or not step.if_refused.has_failed):
            await finalizers.release(self._ctx, pod)
        await delete_pods(self._ctx, self._job, [pod])
