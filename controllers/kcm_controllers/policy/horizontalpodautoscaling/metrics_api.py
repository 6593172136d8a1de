"""A client of the resource, custom and external metrics APIs. Values are in milli-units."""

import asyncio
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from kcm_controllers.common.durations import parse_duration
from kcm_controllers.common.large_inputs import decide
from kcm_controllers.policy.horizontalpodautoscaling.replicas import MetricError, Sample
from kcm_controllers.policy.kind_finder import KindFinder, qualified
from pyinformer import Client, Model
from pyinformer.api import EMPTY, Quantity, Selector
from pyinformer.api.autoscaling.v2 import CrossVersionObjectReference, MetricIdentifier
from pyinformer.api.core.v1 import ObjectReference
from pyinformer.api.meta.v1 import APIGroup, ObjectMeta
from pyinformer.client import ApiError, KubernetesError, NotFound
from pyinformer.runtime import Pacer

_CUSTOM = "custom.metrics.k8s.io"
_CUSTOM_VERSIONS = ("v1beta2", "v1beta1")
_BYTES_PER_TERM = 100
_VERSION_TTL_SECONDS = 15.0
_MAX_MILLI_VALUE = 2**63 - 1
# The aggregation layer sends these errors as plain text. The messages are the Go binary's.
_PLAIN_FAILURES = {
    404: "the server could not find the requested resource",
    503: "the server is currently unable to handle the request",
}


class _ContainerUsage(Model):
    name: str = ""
    usage: Mapping[str, Quantity] = EMPTY


class _PodUsage(Model):
    metadata: ObjectMeta = EMPTY
    timestamp: datetime | None = None
    window: str = "0s"
    containers: Sequence[_ContainerUsage] = EMPTY


class _Usages(Model):
    items: Sequence[_PodUsage] = EMPTY


class _Value(Model):
    described_object: ObjectReference = EMPTY
    value: Quantity | None = None


class _Values(Model):
    items: Sequence[_Value] = EMPTY


@contextmanager
def _fetching(api: str) -> Iterator[None]:
    """Turns failures into `MetricError`. Replies decode lazily, so any line of a block can fail."""
    try:
        yield
    except (KubernetesError, ValueError) as error:
        raise MetricError(f"unable to fetch metrics from {api} metrics API: {error}") from None


def _require(items: Sequence[object], api: str) -> None:
    if not items:
        raise MetricError(f"no metrics returned from {api} metrics API")


def _milli_value(amount: Quantity | None) -> int:
    if amount is None or abs(amount.milli_value) > _MAX_MILLI_VALUE:
        raise ValueError("a metric's value is missing or out of range")
    return amount.milli_value


async def _selector(metric: MetricIdentifier) -> Selector:
    size = len(metric.selector.to_json()) // _BYTES_PER_TERM if metric.selector else 0
    return await decide(size, Selector, metric.selector or "")


def _samples(pods: Sequence[_PodUsage], resource: str, container: str) -> dict[str, Sample]:
    samples = {}
    for pod in pods:
        used = [c.usage.get(resource) for c in pod.containers if container in ("", c.name)]
        if used and None not in used:
            total, window = sum(map(_milli_value, used)), parse_duration(pod.window)
            samples[pod.metadata.name] = Sample(total, pod.timestamp, window)
    return samples


async def _get(
    client: Client, api: str, namespace: str, *path: str, **selectors: Selector
) -> bytes:
    for part in path:
        # The server unescapes a path before splitting it, so escaping cannot make these safe.
        if part in ("", ".", "..") or "/" in part or "%" in part:
            raise ValueError(f"{part!r} cannot be part of a path")
    query = {name: str(selector) for name, selector in selectors.items() if selector}
    try:
        url = "/".join(["/apis", api, "namespaces", namespace, *path])
        return await client.request("GET", url, query=query)
    except ApiError as error:
        if error.status.kind == "Status" or error.code not in _PLAIN_FAILURES:
            raise
        asked = " ".join([f"get {path[0]}.{api.partition('/')[0]}", *path[1:2]])
        raise ValueError(f"{_PLAIN_FAILURES[error.code]} ({asked})") from None


@dataclass
class _CustomVersion:
    api: str = ""
    asked_at: float = -math.inf


class MetricsApi:
    """Every failure is a `MetricError`. Each of the three APIs has its own rate limit."""

    def __init__(self, client: Client, kinds: KindFinder) -> None:
        self._resource_client = client.derive()
        self._custom_client = client.derive()
        self._external_client = client.derive()
        self._kinds = kinds
        self._custom_version = _CustomVersion()
        self._usages: dict[tuple[str, Selector], tuple[int, Sequence[_PodUsage]] | str] = {}

    def for_one_sync(self) -> Self:
        """Returns a copy that fetches the resource metrics of a set of pods only once."""
        view = copy.copy(self)
        view._usages = {}
        return view

    async def usage(
        self, namespace: str, pods: Selector, resource: str, container: str
    ) -> dict[str, Sample]:
        """Samples each pod in which every container, or the named one, reports `resource`."""
        if (found := self._usages.get((namespace, pods))) is None:
            try:
                found = await self._read_usages(namespace, pods)
            except MetricError as error:
                found = str(error)
            self._usages[namespace, pods] = found
        if isinstance(found, str):
            raise MetricError(found)
        size, items = found
        with _fetching("resource"):
            return await decide(size, _samples, items, resource, container)

    async def _read_usages(self, namespace: str, pods: Selector) -> tuple[int, Sequence[_PodUsage]]:
        with _fetching("resource"):
            api = "metrics.k8s.io/v1beta1"
            reply = await _get(self._resource_client, api, namespace, "pods", labelSelector=pods)
            _require(items := _Usages.from_json(reply).items, "resource")
            return len(reply) // _BYTES_PER_TERM, items

    async def of_pods(
        self, namespace: str, pods: Selector, metric: MetricIdentifier
    ) -> dict[str, Sample]:
        with _fetching("custom"):
            _require(items := await self._custom(namespace, ("pods", "*"), metric, pods), "custom")
            return {
                each.described_object.name: Sample(_milli_value(each.value))
                async for each in Pacer().each(items)
            }

    async def of_object(
        self, namespace: str, obj: CrossVersionObjectReference, metric: MetricIdentifier
    ) -> int:
        """Reads an object's metric. A Namespace means the autoscaler's own, whatever its name."""
        with _fetching("custom"):
            if obj.kind != "Namespace" or "/" in obj.api_version:
                kind = await self._kinds.find(self._custom_client, obj.api_version, obj.kind)
                path = [qualified(kind.resource_type), obj.name]
            else:
                path = ["metrics"]
            items = await self._custom(namespace, path, metric, Selector())
            if len(items) != 1:
                raise ValueError(
                    f"the custom metrics API server returned {len(items)} results "
                    "when we asked for exactly one"
                )
            return _milli_value(items[0].value)

    async def external(self, namespace: str, metric: MetricIdentifier) -> int:
        """Returns the sum of the matching series.

        The metric's name takes the place of a resource in the path, so client-go sends it in lower
        case.
        """
        with _fetching("external"):
            api, name = "external.metrics.k8s.io/v1beta1", metric.name.lower()
            series = await _selector(metric)
            reply = await _get(self._external_client, api, namespace, name, labelSelector=series)
            _require(items := _Values.from_json(reply).items, "external")
            return sum([_milli_value(each.value) async for each in Pacer().each(items)])

    async def _custom(
        self, namespace: str, path: Sequence[str], metric: MetricIdentifier, objects: Selector
    ) -> Sequence[_Value]:
        api = await self._find_custom_api()
        selectors = {"labelSelector": objects, "metricLabelSelector": await _selector(metric)}
        reply = await _get(self._custom_client, api, namespace, *path, metric.name, **selectors)
        return _Values.from_json(reply).items

    async def _find_custom_api(self) -> str:
        """Finds the version that the adapter serves. Both have the fields that are read here."""
        now, version = asyncio.get_running_loop().time(), self._custom_version
        if now - version.asked_at > _VERSION_TTL_SECONDS:
            try:
                reply = await self._custom_client.request("GET", f"/apis/{_CUSTOM}")
            except NotFound:
                raise ValueError(f"no custom metrics API ({_CUSTOM}) registered") from None
            served = APIGroup.from_json(reply).versions
            known = [each.version for each in served if each.version in _CUSTOM_VERSIONS]
            if not known:
                raise ValueError("no known available metric versions found")
            version.api, version.asked_at = f"{_CUSTOM}/{known[0]}", now
        return version.api
