"""One sync of an autoscaler: read the scale, ask the metrics, resize, report."""

import asyncio
from dataclasses import dataclass, field

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.selectors import PODS_BY_LABEL
from kcm_controllers.policy.horizontalpodautoscaling.behaviour import (
    History,
    min_replicas,
    next_step,
    windows,
)
from kcm_controllers.policy.horizontalpodautoscaling.metrics_api import MetricsApi
from kcm_controllers.policy.horizontalpodautoscaling.proposals import Failure, Proposal, Proposer
from kcm_controllers.policy.horizontalpodautoscaling.replicas import Fleet, MetricError
from kcm_controllers.policy.horizontalpodautoscaling.report import Report
from kcm_controllers.policy.horizontalpodautoscaling.targets import Claims, pods_of
from kcm_controllers.policy.horizontalpodautoscaling.tuning import Tuning
from kcm_controllers.policy.kind_finder import KindFinder, UnknownKind, scale_of
from pyinformer import Client, Context, Controller
from pyinformer.api import Selector, equivalent
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler, MetricStatus
from pyinformer.api.core.v1 import Pod
from pyinformer.client import Conflict, KubernetesError, NotFound, Subresource, retry_on_conflict
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

_NAME = "horizontal-pod-autoscaler"
_NO_STATUS = MetricStatus(type="")
_MAX_WARNINGS = 10
_BYTES_PER_TERM = 40


@dataclass
class _Memory:
    tuning: Tuning
    kinds: KindFinder
    api: MetricsApi
    scale_client: Client
    claims: Claims = field(default_factory=Claims)
    histories: dict[str, tuple[object, History]] = field(default_factory=dict)


class _TooEarly(Exception):
    """The autoscaler is to be left as it is until its next sync."""


def _spec_changed(old: HorizontalPodAutoscaler | None, new: HorizontalPodAutoscaler | None) -> bool:
    """The server writes equal specs alike, and `!=` would decode two that differ."""
    return old is None or new is None or old.spec.to_json() != new.spec.to_json()


class AutoscalerController(Controller[HorizontalPodAutoscaler]):
    """Syncs each autoscaler when its spec changes, and every `sync_period` whatever happened:
    a quick retry would take a second step on metrics that have not seen the first."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(
            HorizontalPodAutoscaler,
            name=_NAME,
            reads=[Pod],
            indexes=[PODS_BY_LABEL],
            when=_spec_changed,
        )
        self._tuning = tuning
        self._memory: _Memory | None = None

    async def reconcile(self, autoscaler: HorizontalPodAutoscaler, ctx: Context) -> None:
        ctx.requeue_after(self._tuning.sync_period)
        if self._memory is None:
            # Scales and each metrics API have a rate limit of their own, apart from the status.
            kinds = KindFinder()
            api = MetricsApi(ctx.client, kinds)
            self._memory = _Memory(self._tuning, kinds, api, ctx.client.derive())
        report = Report(autoscaler, ctx)
        try:
            await _Sync(autoscaler, ctx, report, self._memory).run()
        except _TooEarly:
            return
        if await decide(_size_of(autoscaler), equivalent, report.status, autoscaler.status):
            return
        try:
            await ctx.client.replace(autoscaler.replace(status=report.status), subresource="status")
        except (Conflict, NotFound):
            ctx.log.debug("it has changed; the next sync writes its status")
        except KubernetesError as error:
            report.warn("FailedUpdateStatus", str(error))
            ctx.log.warning("cannot write the status: %s", error)

    async def deleted(self, key: str, ctx: Context) -> None:
        if self._memory is not None:
            self._memory.claims.forget(key)
            self._memory.histories.pop(key, None)


class FirstSyncs(BackgroundTask):
    """Objects found at the start have a low priority in the queue. That would put the first sync
    of an autoscaler behind the periodic syncs of all those that have had theirs."""

    def __init__(self) -> None:
        super().__init__(name="first-autoscaler-syncs", reads=[HorizontalPodAutoscaler])

    async def run(self, ctx: TaskContext) -> None:
        async for key in Pacer().each(ctx.caches[HorizontalPodAutoscaler].keys()):
            ctx.enqueue(_NAME, key)


def _size_of(autoscaler: HorizontalPodAutoscaler) -> int:
    return len(autoscaler.to_json()) // _BYTES_PER_TERM


class _Sync:
    def __init__(
        self, autoscaler: HorizontalPodAutoscaler, ctx: Context, report: Report, memory: _Memory
    ) -> None:
        self._autoscaler = autoscaler
        self._spec = autoscaler.spec
        self._ctx = ctx
        self._report = report
        self._memory = memory
        self._clock = asyncio.get_running_loop().time
        self._is_first = autoscaler.key not in memory.histories

    async def run(self) -> None:
        report, client, reference = self._report, self._ctx.client, self._spec.scale_target_ref
        subject = self._autoscaler.namespace, reference.name
        try:
            kind = await self._memory.kinds.find(client, reference.api_version, reference.kind)
            target = scale_of(self._memory.scale_client, kind, *subject)
            scale = await target.get(Scale)
        except (KubernetesError, ValueError) as error:
            # After any other failure the target may well be there still, with its pods.
            if isinstance(error, NotFound | UnknownKind):
                self._memory.claims.forget(self._autoscaler.key)
            report.warn("FailedGetScale", str(error))
            report.note("FailedGetScale", error)
            return
        current = scale.spec.replicas
        history = self._history(current)
        report.note("SucceededGetScale")
        report.status = report.status.replace(current_replicas=current, current_metrics=None)
        try:
            desired, why = await self._size(scale, history)
        except MetricError as error:
            report.warn("FailedComputeMetricsReplicas", str(error))
            return
        if desired == current or await self._resize(target, scale, desired, why, history):
            report.status = report.status.replace(desired_replicas=desired)

    def _history(self, current: int) -> History:
        """It starts with the present size, or a new manager would scale down at once."""
        histories, key = self._memory.histories, self._autoscaler.key
        subject = self._autoscaler.uid, self._spec.scale_target_ref.name
        if key not in histories or histories[key][0] != subject:
            histories[key] = subject, History([(self._clock(), current)])
        return histories[key][1]

    async def _size(self, scale: Scale, history: History) -> tuple[int, str]:
        spec, current = self._spec, scale.spec.replicas
        if current == 0 and min_replicas(spec):
            self._report.note("ScalingDisabled")
            return 0, ""
        if current > spec.max_replicas:
            return spec.max_replicas, "Current number of replicas above Spec.MaxReplicas"
        if current < min_replicas(spec):
            return min_replicas(spec), "Current number of replicas below Spec.MinReplicas"
        best = await self._largest_proposal(scale)
        now, down = self._clock(), self._memory.tuning.downscale_stabilization
        size = _size_of(self._autoscaler)
        step = await decide(size, next_step, spec, current, best.replicas, history, down, now)
        history.recommend(best.replicas, now, keep=max(windows(spec, down)))
        self._report.note(step.stabilization)
        self._report.note(step.limit)
        if best.replicas > current:
            return step.replicas, f"{best.source} above target"
        return step.replicas, "All metrics below target" if best.replicas < current else ""

    async def _largest_proposal(self, scale: Scale) -> Proposal:
        """A metric that fails might have asked for more, so it forbids scaling down."""
        report, memory, current = self._report, self._memory, scale.spec.replicas
        selector, pods = await self._claim_pods(scale)
        fleet = Fleet(current, scale.status.replicas, pods, self._ctx.now(), memory.tuning)
        namespace = self._autoscaler.namespace
        proposer = Proposer(memory.api.for_one_sync(), namespace, selector, fleet)
        results = [await proposer.propose(each) async for each in Pacer().each(self._spec.metrics)]
        statuses = [r.status if isinstance(r, Proposal) else _NO_STATUS for r in results]
        report.status = report.status.replace(current_metrics=statuses)
        failures = [each for each in results if isinstance(each, Failure)]
        for failure in failures[:_MAX_WARNINGS]:
            report.warn(failure.reason, failure.message)
        proposals = (each for each in results if isinstance(each, Proposal))
        best = max(proposals, key=lambda each: each.replicas, default=None)
        if best and (best.replicas >= current or not failures):
            report.note("ValidMetricFound", best.source)
            return best
        if not failures:
            raise MetricError("the autoscaler has no metrics")
        report.note(failures[0].reason, failures[0].message)
        raise MetricError(
            f"invalid metrics ({len(failures)} invalid out of {len(results)}), "
            f"first error is: {failures[0].summary}"
        )

    async def _claim_pods(self, scale: Scale) -> tuple[Selector, list[Pod]]:
        report, claims, namespace = self._report, self._memory.claims, self._autoscaler.namespace
        if not scale.status.selector:
            report.warn("SelectorRequired", "selector is required")
            report.note("InvalidSelector", "the HPA target's scale is missing a selector")
            raise MetricError("selector is required")
        try:
            selector = await decide(len(text := scale.status.selector) // 10, Selector, text)
        except ValueError as error:
            problem = "couldn't convert selector into a corresponding internal selector object"
            raise self._refusal("InvalidSelector", f"{problem}: {error}") from None
        claims.put(self._autoscaler.key, namespace, selector)
        pods = await pods_of(namespace, selector, self._ctx.caches)
        if len(rivals := await claims.on(namespace, pods)) > 1:
            problem = f"pods by selector {scale.status.selector} are controlled by multiple HPAs"
            raise self._refusal("AmbiguousSelector", f"{problem}: [{' '.join(sorted(rivals))}]")
        reasons = {condition.reason for condition in self._autoscaler.status.conditions}
        if self._is_first and "AmbiguousSelector" in reasons:
            raise _TooEarly  # The rival that the last manager knew of may not have synced yet.
        return selector, pods

    def _refusal(self, reason: str, message: str) -> MetricError:
        self._report.warn(reason, message)
        self._report.note(reason, message)
        return MetricError(message)

    async def _resize(
        self, target: Subresource, scale: Scale, desired: int, why: str, history: History
    ) -> bool:
        report, current = self._report, scale.spec.replicas

        async def write() -> None:
            nonlocal scale
            try:
                await target.replace(scale.replace(spec=scale.spec.replace(replicas=desired)))
            except Conflict:
                # Mostly its status has moved. If its size has, the decision is out of date.
                scale = await target.get(Scale)
                if scale.spec.replicas != current:
                    raise _TooEarly from None
                raise

        try:
            await retry_on_conflict(write)
        except KubernetesError as error:
            report.warn("FailedRescale", f"New size: {desired}; reason: {why}; error: {error}")
            report.note("FailedUpdateScale", error)
            earlier = self._autoscaler.status.current_metrics
            report.status = report.status.replace(current_metrics=earlier)
            return False
        history.change(desired - current, self._clock())
        report.note("SucceededRescale", desired)
        report.status = report.status.replace(last_scale_time=self._ctx.now())
        message = f"New size: {desired}; reason: {why}"
        self._ctx.event(self._autoscaler, "SuccessfulRescale", message)
        return True
