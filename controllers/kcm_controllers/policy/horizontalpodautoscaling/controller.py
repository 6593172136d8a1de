"""Syncs an autoscaler: reads the scale and the metrics, resizes the target, writes the status."""

import asyncio
from dataclasses import dataclass, field
from time import perf_counter

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import update
from kcm_controllers.common.selectors import PODS_BY_LABEL
from kcm_controllers.policy.horizontalpodautoscaling import metrics
from kcm_controllers.policy.horizontalpodautoscaling.behaviour import (
    History,
    min_replicas,
    next_step,
    windows,
)
from kcm_controllers.policy.horizontalpodautoscaling.metrics_api import MetricsApi
from kcm_controllers.policy.horizontalpodautoscaling.proposals import Failure, Proposal, Proposer
from kcm_controllers.policy.horizontalpodautoscaling.replicas import (
    AutoscalerSettings,
    MetricError,
    ScaleTarget,
)
from kcm_controllers.policy.horizontalpodautoscaling.selectors import SelectorRegistry, pods_of
from kcm_controllers.policy.horizontalpodautoscaling.status import StatusBuilder
from kcm_controllers.policy.kind_finder import KindFinder, UnknownKind, scale_of
from pyinformer import Client, Context, Controller
from pyinformer.api import Selector, equivalent
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler, MetricSpec, MetricStatus
from pyinformer.api.core.v1 import Pod
from pyinformer.client import (
    Conflict,
    KubernetesError,
    NotFound,
    ServerError,
    Subresource,
    TransportError,
    retry_on_conflict,
)
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

_NAME = "horizontal-pod-autoscaler"
_NO_STATUS = MetricStatus(type="")
_BELOW_MINIMUM = "Current number of replicas below Spec.MinReplicas"
_MAX_WARNINGS = 10
_BYTES_PER_TERM = 40


@dataclass
class _SharedState:
    """The clients and the history that outlive a single sync."""

    settings: AutoscalerSettings
    kinds: KindFinder
    api: MetricsApi
    scale_client: Client
    selectors: SelectorRegistry = field(default_factory=SelectorRegistry)
    histories: dict[str, tuple[object, History]] = field(default_factory=dict)


class _SkipSync(Exception):
    """Ends a sync without writing the status. The next periodic sync tries again."""


def _spec_changed(old: HorizontalPodAutoscaler | None, new: HorizontalPodAutoscaler | None) -> bool:
    """Compares the specs as JSON, since `!=` would decode them. Equal specs have equal JSON."""
    return old is None or new is None or old.spec.to_json() != new.spec.to_json()


class AutoscalerController(Controller[HorizontalPodAutoscaler]):
    """Syncs each autoscaler when its spec changes, and every `sync_period`.

    A failure gets no quick retry, which could scale again on metrics that predate the last step.
    """

    def __init__(self, settings: AutoscalerSettings) -> None:
        super().__init__(
            HorizontalPodAutoscaler,
            name=_NAME,
            reads=[Pod],
            indexes=[PODS_BY_LABEL],
            when=_spec_changed,
        )
        self._settings = settings
        self._state: _SharedState | None = None

    async def reconcile(self, autoscaler: HorizontalPodAutoscaler, ctx: Context) -> None:
        ctx.requeue_after(self._settings.sync_period)
        if self._state is None:
            # Scale requests, each metrics API and status writes all have separate rate limits.
            kinds = KindFinder()
            api = MetricsApi(ctx.client, kinds)
            self._state = _SharedState(self._settings, kinds, api, ctx.client.derive())
        builder = StatusBuilder(autoscaler, ctx, self._settings.tracks_generations)
        started = perf_counter()
        sync = _Sync(autoscaler, ctx, builder, self._state)
        try:
            await sync.run()
            if not await sync.write_status():
                sync.error = "internal"
        except _SkipSync:
            pass
        except Exception:
            sync.error = "internal"
            raise
        finally:
            metrics.count_sync(sync.change, sync.error, started)

    async def deleted(self, key: str, ctx: Context) -> None:
        if self._state is not None:
            self._state.selectors.forget(key)
            self._state.histories.pop(key, None)


class InitialSyncs(BackgroundTask):
    """Queues every autoscaler at normal priority when the manager starts.

    Objects from the initial list have a low priority, so their first sync would otherwise wait
    behind the periodic syncs of the others.
    """

    def __init__(self) -> None:
        super().__init__(name="first-autoscaler-syncs", reads=[HorizontalPodAutoscaler])

    async def run(self, ctx: TaskContext) -> None:
        async for key in Pacer().each(ctx.caches[HorizontalPodAutoscaler].keys()):
            ctx.enqueue(_NAME, key)


def _size_of(autoscaler: HorizontalPodAutoscaler) -> int:
    return len(autoscaler.to_json()) // _BYTES_PER_TERM


class _Sync:
    def __init__(
        self,
        autoscaler: HorizontalPodAutoscaler,
        ctx: Context,
        builder: StatusBuilder,
        state: _SharedState,
    ) -> None:
        self._autoscaler = autoscaler
        self._spec = autoscaler.spec
        self._ctx = ctx
        self._builder = builder
        self._state = state
        self._clock = asyncio.get_running_loop().time
        self._is_first = autoscaler.key not in state.histories
        self.change = 0
        """How many replicas the target has gained."""
        self.error = "none"
        """The `error` label of the sync's metrics."""

    async def run(self) -> None:
        builder, client, reference = self._builder, self._ctx.client, self._spec.scale_target_ref
        subject = self._autoscaler.namespace, reference.name
        try:
            kind = await self._state.kinds.find(client, reference.api_version, reference.kind)
            target = scale_of(self._state.scale_client, kind, *subject)
            scale = await target.get(Scale)
        except (KubernetesError, ValueError) as error:
            # After any other error the target may still exist, so its selector stays registered.
            if isinstance(error, NotFound | UnknownKind):
                self._state.selectors.forget(self._autoscaler.key)
            builder.warn("FailedGetScale", str(error))
            builder.set_condition("FailedGetScale", error)
            self.error = "spec" if reference.api_version.count("/") > 1 else "internal"
            return
        current = scale.spec.replicas
        history = self._history(current)
        builder.set_condition("SucceededGetScale")
        builder.status = builder.status.replace(
            current_replicas=current, current_metrics=None, observed_generation=builder.generation
        )
        history.is_at_own_zero &= current == 0
        if history.is_at_own_zero:
            builder.set_condition("ScaledToZero")
        elif current and builder.is_scaled_to_zero:
            self._note_rescale(current, history)
        try:
            desired, why = await self._desired_replicas(scale, history)
        except MetricError as error:
            builder.warn("FailedComputeMetricsReplicas", str(error))
            self.error = "internal"
            return
        if desired == current or await self._resize(target, scale, desired, why, history):
            builder.status = builder.status.replace(desired_replicas=desired)

    async def write_status(self) -> bool:
        """Returns whether the server now has the builder's status."""
        autoscaler, status, ctx = self._autoscaler, self._builder.status, self._ctx
        if await decide(_size_of(autoscaler), equivalent, status, autoscaler.status):
            return True
        try:
            written = await update(
                ctx.client,
                autoscaler,
                lambda base: base.replace(status=status),
                lambda base: (base.spec, base.status),
                "status",
            )
            self._autoscaler = written or autoscaler
            return written is not None
        except (Conflict, NotFound):
            ctx.log.debug("it has changed; the next sync writes its status")
        except KubernetesError as error:
            self._builder.warn("FailedUpdateStatus", str(error))
            ctx.log.warning("cannot write the status: %s", error)
        return False

    def _history(self, current: int) -> History:
        """Returns the history. It starts at the current count, or a restart would scale down."""
        histories, key = self._state.histories, self._autoscaler.key
        subject = self._autoscaler.uid, self._spec.scale_target_ref.name
        if key not in histories or histories[key][0] != subject:
            histories[key] = subject, History([(self._clock(), current)])
        return histories[key][1]

    def _may_wake(self) -> bool:
        """Whether a target at zero is the autoscaler's to scale up, and not paused by a person."""
        settings, minimum = self._state.settings, min_replicas(self._spec)
        if settings.wakes_any_zero:
            return minimum == 0
        is_own = settings.marks_own_zero and self._builder.is_scaled_to_zero
        return is_own and (minimum > 0 or self._has_metric_without_pods())

    def _has_metric_without_pods(self) -> bool:
        return any(each.type in ("Object", "External") for each in self._spec.metrics)

    def _marks_zero(self) -> bool:
        return self._state.settings.marks_own_zero and self._has_metric_without_pods()

    def _note_rescale(self, desired: int, history: History) -> None:
        if not self._state.settings.marks_own_zero:
            self._builder.drop_scaled_to_zero()
            return
        history.is_at_own_zero = desired == 0 and self._marks_zero()
        self._builder.set_condition("ScaledToZero" if history.is_at_own_zero else "NotScaledToZero")

    async def _desired_replicas(self, scale: Scale, history: History) -> tuple[int, str]:
        """Returns the count to scale to, and the reason for the Event."""
        spec, current = self._spec, scale.spec.replicas
        if current == 0 and not self._may_wake():
            self._builder.set_condition("ScalingDisabled")
            if not self._state.settings.marks_own_zero:
                self._builder.drop_scaled_to_zero()
            return 0, ""
        if current > spec.max_replicas:
            return spec.max_replicas, "Current number of replicas above Spec.MaxReplicas"
        if 0 < current < min_replicas(spec):
            return min_replicas(spec), _BELOW_MINIMUM
        best = await self._largest_proposal(scale)
        now, down = self._clock(), self._state.settings.downscale_stabilization
        size = _size_of(self._autoscaler)
        step = await decide(size, next_step, spec, current, best.replicas, history, down, now)
        history.recommend(best.replicas, now, keep=max(windows(spec, down)))
        self._builder.set_condition(step.stabilization)
        self._builder.set_condition(step.limit)
        if best.replicas > current:
            return step.replicas, f"{best.source} above target"
        if current == 0 and step.replicas:
            return step.replicas, _BELOW_MINIMUM
        return step.replicas, "All metrics below target" if best.replicas < current else ""

    async def _largest_proposal(self, scale: Scale) -> Proposal:
        """Returns the largest proposal.

        A failed metric forbids scaling down, as it might be higher.
        """
        builder, state, current = self._builder, self._state, scale.spec.replicas
        selector, pods = await self._select_pods(scale)
        workload = ScaleTarget(
            current,
            scale.status.replicas,
            pods,
            self._ctx.now(),
            state.settings,
            self._spec.behavior,
        )
        namespace = self._autoscaler.namespace
        proposer = Proposer(state.api.for_one_sync(), namespace, selector, workload)
        specs = Pacer().each(self._spec.metrics)
        results = [await self._propose(proposer, each) async for each in specs]
        statuses = [r.status if isinstance(r, Proposal) else _NO_STATUS for r in results]
        builder.status = builder.status.replace(current_metrics=statuses)
        failures = [each for each in results if isinstance(each, Failure)]
        for failure in failures[:_MAX_WARNINGS]:
            builder.warn(failure.reason, failure.message)
        proposals = (each for each in results if isinstance(each, Proposal))
        best = max(proposals, key=lambda each: each.replicas, default=None)
        if best and (best.replicas >= current or not failures):
            builder.set_condition("ValidMetricFound", best.source)
            return best
        if not failures:
            raise MetricError("the autoscaler has no metrics")
        builder.set_condition(failures[0].reason, failures[0].message)
        raise MetricError(
            f"invalid metrics ({len(failures)} invalid out of {len(results)}), "
            f"first error is: {failures[0].summary}"
        )

    async def _propose(self, proposer: Proposer, spec: MetricSpec) -> Proposal | Failure:
        started = perf_counter()
        if isinstance(result := await proposer.propose(spec), Proposal):
            change = result.replicas - proposer.workload.spec_replicas
            metrics.count_proposal(spec.type, change, "none", started)
        else:
            self.error = "spec" if result.reason == "InvalidMetricSourceType" else "internal"
            metrics.count_proposal(spec.type, 0, self.error, started)
        return result

    async def _select_pods(self, scale: Scale) -> tuple[Selector, list[Pod]]:
        builder, selectors, namespace = (
            self._builder,
            self._state.selectors,
            self._autoscaler.namespace,
        )
        if not scale.status.selector:
            builder.warn("SelectorRequired", "selector is required")
            builder.set_condition("InvalidSelector", "the HPA target's scale is missing a selector")
            raise MetricError("selector is required")
        try:
            selector = await decide(len(text := scale.status.selector) // 10, Selector, text)
        except ValueError as error:
            problem = "couldn't convert selector into a corresponding internal selector object"
            raise self._selector_error("InvalidSelector", f"{problem}: {error}") from None
        selectors.put(self._autoscaler.key, namespace, selector)
        pods = await pods_of(namespace, selector, self._ctx.caches)
        if len(autoscalers := await selectors.on(namespace, pods)) > 1:
            problem = f"pods by selector {scale.status.selector} are controlled by multiple HPAs"
            raise self._selector_error(
                "AmbiguousSelector", f"{problem}: [{' '.join(sorted(autoscalers))}]"
            )
        reasons = {condition.reason for condition in self._autoscaler.status.conditions}
        if self._is_first and "AmbiguousSelector" in reasons:
            # The other autoscaler behind this condition may not have synced since the start.
            raise _SkipSync
        return selector, pods

    def _selector_error(self, reason: str, message: str) -> MetricError:
        self._builder.warn(reason, message)
        self._builder.set_condition(reason, message)
        return MetricError(message)

    async def _resize(
        self, target: Subresource, scale: Scale, desired: int, why: str, history: History
    ) -> bool:
        builder, current = self._builder, scale.spec.replicas

        async def write() -> None:
            nonlocal scale
            try:
                await target.replace(scale.replace(spec=scale.spec.replace(replicas=desired)))
            except Conflict:
                # Usually only the target's status has changed. If its replica count has, the
                # decision is out of date.
                scale = await target.get(Scale)
                if scale.spec.replicas != current:
                    raise _SkipSync from None
                raise

        if is_to_zero := desired == 0 and self._marks_zero():
            # A target that got to zero without this condition would never be scaled up again.
            builder.set_condition("ScaledToZero")
            if not await self.write_status():
                raise _SkipSync
        try:
            await retry_on_conflict(write)
        except KubernetesError as error:
            may_have_landed = isinstance(error, TransportError | ServerError)
            if is_to_zero and not may_have_landed:
                builder.set_condition("NotScaledToZero")
            builder.warn("FailedRescale", f"New size: {desired}; reason: {why}; error: {error}")
            builder.set_condition("FailedUpdateScale", error)
            self.error = "internal"
            earlier = self._autoscaler.status.current_metrics
            builder.status = builder.status.replace(current_metrics=earlier)
            return False
        self.change = desired - current
        history.change(self.change, self._clock())
        builder.set_condition("SucceededRescale", desired)
        self._note_rescale(desired, history)
        builder.status = builder.status.replace(last_scale_time=self._ctx.now())
        message = f"New size: {desired}; reason: {why}"
        self._ctx.event(self._autoscaler, "SuccessfulRescale", message)
        return True
