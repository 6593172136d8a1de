"""Turns each of an autoscaler's metrics into a proposed replica count, or into a failure.

The messages are the Go binary's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.policy.horizontalpodautoscaling.metrics_api import MetricsApi
from kcm_controllers.policy.horizontalpodautoscaling.replicas import (
    Estimate,
    MetricError,
    ScaleTarget,
    by_average,
    by_average_of_total,
    by_total,
    by_utilization,
)
from kcm_controllers.policy.selector_text import selector_text
from pyinformer.api import Quantity, Selector
from pyinformer.api.autoscaling import v2
from pyinformer.runtime import Pacer


class Proposal(NamedTuple):
    replicas: int
    source: str
    status: v2.MetricStatus


class Failure(NamedTuple):
    reason: str
    message: str
    summary: str
    """The message, prefixed with the metric that failed."""


@contextmanager
def _error_prefix(prefix: str) -> Iterator[None]:
    try:
        yield
    except MetricError as error:
        raise MetricError(f"{prefix}{error}") from None


def _target_value(amount: Quantity | None) -> int:
    if amount is None or amount.milli_value <= 0:
        raise MetricError("invalid metric source: it has no positive target of its type")
    return amount.milli_value


def _current(
    estimate: Estimate, resource: str = "", *, is_average: bool = True
) -> v2.MetricValueStatus:
    # The result is printed in this quantity's format.
    unit = Quantity("1Ki" if resource == "memory" else 1)
    value = unit * Fraction(estimate.value, unit.milli_value)
    if is_average:
        return v2.MetricValueStatus(average_value=value, average_utilization=estimate.utilization)
    return v2.MetricValueStatus(value=value)


def _external_name(metric: v2.MetricIdentifier) -> str:
    return f"external metric {metric.name}({selector_text(metric.selector)})"


@dataclass(frozen=True)
class Proposer:
    """Evaluates the metrics of one autoscaler during one sync."""

    api: MetricsApi
    namespace: str
    selector: Selector
    workload: ScaleTarget

    async def propose(self, spec: v2.MetricSpec) -> Proposal | Failure:
        if resource := spec.resource:
            about, proposing = f"{resource.name} resource metric value", self._resource(resource)
        elif part := spec.container_resource:
            about, proposing = f"{part.container} container metric value", self._container(part)
        elif spec.pods:
            about, proposing = "pods metric value", self._pods(spec.pods)
        elif described := spec.object:
            about, proposing = "object metric value", self._object(described)
            if described.target.type == "AverageValue":
                about += f": failed to get {described.metric.name} object metric"
        elif external := spec.external:
            name, proposing = external.metric.name, self._external(external)
            is_total = external.target.average_value is None
            again = f"external metric {name}" if is_total else f"{name} external metric"
            about = f"{name} external metric value: failed to get {again}"
        else:
            message = f'unknown metric source type "{spec.type}"'
            return Failure("InvalidMetricSourceType", message, message)
        try:
            return await proposing
        except MetricError as error:
            summary = f"failed to get {about}: {error}"
            return Failure(f"FailedGet{spec.type}Metric", str(error), summary)

    async def _usage(
        self, resource: str, target: v2.MetricTarget, container: str = ""
    ) -> tuple[Estimate, str]:
        percent = target.average_utilization if target.average_value is None else None
        with _error_prefix(f"failed to get {resource} {'utilization' if percent else 'usage'}: "):
            with _error_prefix(f"unable to get metrics for resource {resource}: "):
                samples = await self.api.usage(self.namespace, self.selector, resource, container)
            if percent:
                arguments = self.workload, samples, percent, resource, container
                estimate = await decide(await self._containers(), by_utilization, *arguments)
                kind = "container resource" if container else "resource"
                return estimate, f"{resource} {kind} utilization (percentage of request)"
            average = partial(by_average, is_cpu=resource == "cpu")
            goal = _target_value(target.average_value)
            estimate = await decide(len(self.workload.pods), average, self.workload, samples, goal)
            return estimate, f"{resource} resource"

    async def _containers(self) -> int:
        specs = Pacer().each(pod.spec for pod in self.workload.pods)
        return sum([len(spec.containers) + len(spec.init_containers) async for spec in specs])

    async def _resource(self, source: v2.ResourceMetricSource) -> Proposal:
        estimate, name = await self._usage(source.name, source.target)
        status = v2.ResourceMetricStatus(name=source.name, current=_current(estimate, source.name))
        return Proposal(estimate.replicas, name, v2.MetricStatus(type="Resource", resource=status))

    async def _container(self, source: v2.ContainerResourceMetricSource) -> Proposal:
        estimate, name = await self._usage(source.name, source.target, source.container)
        part = v2.ContainerResourceMetricStatus(
            name=source.name, container=source.container, current=_current(estimate, source.name)
        )
        status = v2.MetricStatus(type="ContainerResource", container_resource=part)
        return Proposal(estimate.replicas, name, status)

    async def _pods(self, source: v2.PodsMetricSource) -> Proposal:
        metric = source.metric
        with _error_prefix(f"unable to get metric {metric.name}: "):
            samples = await self.api.of_pods(self.namespace, self.selector, metric)
        goal = _target_value(source.target.average_value)
        estimate = await decide(len(self.workload.pods), by_average, self.workload, samples, goal)
        part = v2.PodsMetricStatus(metric=metric, current=_current(estimate))
        status = v2.MetricStatus(type="Pods", pods=part)
        return Proposal(estimate.replicas, f"pods metric {metric.name}", status)

    async def _object(self, source: v2.ObjectMetricSource) -> Proposal:
        metric, obj = source.metric, source.described_object
        where = f"{obj.kind} on {self.namespace} {obj.name}"
        with _error_prefix(f"unable to get metric {metric.name}: {where}/"):
            total = await self.api.of_object(self.namespace, obj, metric)
        is_average = source.target.type == "AverageValue"
        replicas, current = self._from_total(total, source.target, is_average)
        name = _external_name(metric) if is_average else f"{obj.kind} metric {metric.name}"
        part = v2.ObjectMetricStatus(described_object=obj, metric=metric, current=current)
        return Proposal(replicas, name, v2.MetricStatus(type="Object", object=part))

    async def _external(self, source: v2.ExternalMetricSource) -> Proposal:
        metric = source.metric
        where = f"{self.namespace}/{metric.name}/{selector_text(metric.selector)}"
        with _error_prefix(f"unable to get external metric {where}: "):
            total = await self.api.external(self.namespace, metric)
        is_average = source.target.average_value is not None
        replicas, current = self._from_total(total, source.target, is_average)
        part = v2.ExternalMetricStatus(metric=metric, current=current)
        status = v2.MetricStatus(type="External", external=part)
        return Proposal(replicas, _external_name(metric), status)

    def _from_total(
        self, total: int, target: v2.MetricTarget, is_average: bool
    ) -> tuple[int, v2.MetricValueStatus]:
        if is_average:
            estimate = by_average_of_total(
                self.workload, total, _target_value(target.average_value)
            )
        else:
            estimate = by_total(self.workload, total, _target_value(target.value))
        return estimate.replicas, _current(estimate, is_average=is_average)
