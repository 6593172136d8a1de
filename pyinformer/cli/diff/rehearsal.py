"""Running each controller without side effects once over its objects, with dry runs for writes."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from rich.progress import Progress, TaskID

from pyinformer._async.pacing import Pacer
from pyinformer.api import PartialObjectMetadata, Resource, ResourceType
from pyinformer.cache import SyncTimeout
from pyinformer.cli.diff.changes import Draft
from pyinformer.cli.diff.dry_runs import DryRuns
from pyinformer.cli.diff.findings import Findings, Problem
from pyinformer.cli.diff.secret_fields import has_secrets
from pyinformer.cli.diff.secret_values import SecretValues
from pyinformer.client import ApiError, Client, Conflict, KubernetesError, ReadOnlyError
from pyinformer.runtime import Context, Deferred, Lifespan, PermanentError, RetryAfter
from pyinformer.runtime.cluster.cluster import Cluster
from pyinformer.runtime.controller.children.immutable import ImmutableChange
from pyinformer.runtime.controller.declaring.controller import AddedController
from pyinformer.runtime.controller.failures import without_values
from pyinformer.runtime.controller.loop.runner import ControllerRunner
from pyinformer.runtime.manager import idle, lifespan
from pyinformer.runtime.manager.spec import ManagerSpec

_WORKERS = 16
_MAX_CONFLICTS, _CONFLICT_SECONDS = 5, 0.1
_PATIENCE_SECONDS = 3

_dry_runs: ContextVar[DryRuns] = ContextVar("dry_runs")


async def _answer(write: ReadOnlyError) -> bytes:
    if (dry_runs := _dry_runs.get(None)) is None:
        raise write
    return await dry_runs.answer(write)


async def _no_clean_up(obj: Resource, ctx: Context) -> None:
    """A clean-up exists to destroy something outside, whatever its controller declares."""
    raise PermanentError("it waits for its finalizer's clean-up, which is not run")


async def rehearse(
    spec: ManagerSpec, client: Client, findings: Findings, progress: Progress, secrets: SecretValues
) -> None:
    served = {
        (each.resource_type.api_version, each.resource_type.kind)
        for each in (await client.discover()).kinds
    }
    operators_client = client.with_hooks(
        read_only="strictly", stand_in=_answer, on_read=secrets.learn_from
    )
    async with idle.cluster_of(spec, operators_client) as cluster, AsyncExitStack() as stack:
        rehearsal = _Rehearsal(spec, client, cluster, findings, progress, stack, secrets)
        for name, added in spec.controllers.items():
            if why := _why_not(spec, added, served):
                findings.skipped.append(Problem(f"the controller {name}", why))
            else:
                await rehearsal.run(added)
        await rehearsal.finish()
    why = "background work may act outside the cluster"
    findings.skipped += [Problem(f"the task or daemon {name}", why) for name in spec.tasks]


def _why_not(spec: ManagerSpec, added: AddedController, served: set[tuple[str, str]]) -> str:
    declared = added.controller.declaration
    if declared.options.get("side_effects", True):
        return "it does not declare side_effects=False"
    if not added.runs_at_home:
        return "it runs only in added clusters"
    for kind in declared.kinds:
        stated = kind.resource_type.api_version, kind.resource_type.kind
        if stated not in served and kind not in declared.optional and spec.own_class(kind):
            return f"the cluster does not serve {' '.join(stated)} until its CRD is applied"
    return ""


class _Rehearsal:
    def __init__(
        self,
        spec: ManagerSpec,
        client: Client,
        cluster: Cluster,
        findings: Findings,
        progress: Progress,
        stack: AsyncExitStack,
        secrets: SecretValues,
    ) -> None:
        self._spec = spec
        self._client = client
        self._cluster = cluster
        self._findings = findings
        self._progress = progress
        self._stack = stack
        self._outdated = {each.name for each in findings.definitions if each.action == "change"}
        self._opening = asyncio.Lock()
        self._failed: dict[Lifespan[Any], Exception] = {}
        self._secrets = secrets
        self._drafts: list[Draft] = []

    async def finish(self) -> None:
        """Writes the diffs, and hides secret values in all findings."""
        findings, without = self._findings, self._secrets.without
        # The caches may also hold values that their watches have brought since the lists.
        for (cls, _), informer in self._cluster.informers.items():
            for obj in informer.store.list() if has_secrets(cls.resource_type) else ():
                self._secrets.learn_from(obj)
        async for draft in Pacer().each(self._drafts):
            findings.changes.append(draft.finished(self._secrets))
        for left in findings.left_behind:
            left.fields = list(map(without, left.fields))
        for problem in *findings.notes, *findings.errors:
            problem.reason = without(problem.reason)

    async def run(self, added: AddedController) -> None:
        controller, options = added.controller, added.controller.declaration.options
        if finalizer := options.get("finalizer"):
            options["finalizer"] = replace(finalizer, clean_up=_no_clean_up)
        task = self._progress.add_task(controller.name, total=None)
        # A client of the controller's own would not be read-only.
        runner = idle.runner_of(self._spec, replace(added, client=None), self._cluster)
        if problem := await _problem_of_caches(runner):
            self._findings.errors.append(Problem(f"the controller {controller.name}", problem))
            return
        keys = sorted(runner.services.stores[controller.kind].keys())
        self._progress.update(task, total=len(keys))
        waiting = iter(keys)
        async with asyncio.TaskGroup() as group:
            for _ in range(_WORKERS):
                group.create_task(self._work(runner, waiting, task))

    async def _work(self, runner: ControllerRunner, keys: Iterator[str], task: TaskID) -> None:
        findings, name = self._findings, runner.controller.name
        for key in keys:
            dry_runs, error = await self._reconcile(runner, key)
            self._keep(dry_runs, name, key)
            for each in _single_errors(error):
                if note := _as_note(each):
                    findings.notes.append(Problem(f"{name}: {key}", note))
                else:
                    findings.errors.append(Problem(f"{name}: {key}", _described(each, dry_runs)))
            findings.reconciled += 1
            self._progress.advance(task)

    def _begin_dry_runs(self) -> DryRuns:
        dry_runs = DryRuns(self._client, self._cached, self._outdated, self._secrets)
        _dry_runs.set(dry_runs)
        return dry_runs

    def _keep(self, dry_runs: DryRuns, controller: str, key: str) -> None:
        for draft in dry_runs.changes.values():
            draft.change.controller, draft.change.key = controller, key
            self._drafts.append(draft)
        self._findings.left_behind += dry_runs.left_behind

    async def _reconcile(
        self, runner: ControllerRunner, key: str
    ) -> tuple[DryRuns, Exception | None]:
        conflicts = 0
        while True:
            dry_runs = self._begin_dry_runs()
            _, error = await idle.reconcile(runner, key)
            # The next try must not take a dry run's reply for something that is stored.
            runner.loop.reconciler.applier.applied.pop(key, None)
            if isinstance(error, lifespan.NotOpen) and error.lifespan in self._spec.lifespans:
                of_lifespan = self._begin_dry_runs()
                failure = await self._open(error.lifespan)
                self._keep(of_lifespan, runner.controller.name, "a lifespan")
                if failure is not None:
                    return dry_runs, failure
            elif isinstance(error, Conflict) and (conflicts := conflicts + 1) <= _MAX_CONFLICTS:
                await asyncio.sleep(_CONFLICT_SECONDS * conflicts)
            else:
                return dry_runs, error

    async def _open(self, wanted: Lifespan[Any]) -> Exception | None:
        """A lifespan may have side effects, so only one that such a controller uses is opened.

        Returns its error if it fails, and does not try it again.
        """
        spec, client = self._spec, self._cluster.client
        async with self._opening:
            if wanted not in self._failed:
                opened = lifespan.opened([wanted], client, spec.shutdown_timeout, spec.lifespans)
                try:
                    await self._stack.enter_async_context(opened)
                except Exception as error:
                    self._failed[wanted] = error
        return self._failed.get(wanted)

    def _cached(self, kind: ResourceType, key: str) -> Resource | None:
        for (cls, _), informer in self._cluster.informers.items():
            stated = cls.resource_type
            is_same = (stated.api_version, stated.kind) == (kind.api_version, kind.kind)
            if is_same and not issubclass(cls, PartialObjectMetadata):
                return informer.store.get(key)
        return None


async def _problem_of_caches(runner: ControllerRunner) -> str:
    """A large list may take any time, but an informer would also retry a refusal without end."""
    while True:
        try:
            await runner.services.wait_for_sync(_PATIENCE_SECONDS)
        except SyncTimeout:
            members = (m for each in runner.services.informers.values() for m in each.members_for())
            for member in members:
                if member.reflector.last_error is not None:
                    return f"cannot list {member.problem}"
        else:
            return ""


def _single_errors(error: Exception | None) -> Iterator[Exception]:
    if isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            yield from _single_errors(each)
    elif error is not None:
        yield error


def _as_note(error: Exception) -> str:
    """It is empty for a failure."""
    if isinstance(error, ApiError) and error.has_cause("NamespaceTerminating"):
        return "it would create an object in a namespace that is being deleted"
    if isinstance(error, RetryAfter | PermanentError | Deferred):
        return str(error) or type(error).__name__
    return ""


def _described(error: Exception, dry_runs: DryRuns) -> str:
    if isinstance(error, ImmutableChange):
        return error.explanation
    if isinstance(error, ApiError) and dry_runs.has_sent_secrets:
        return without_values(error)
    if isinstance(error, ReadOnlyError):
        return f"{error.method} {error.path} has no dry run, so the reconcile could not go on"
    return str(error) if isinstance(error, KubernetesError) else f"{type(error).__name__}: {error}"
