"""The three metrics APIs, served on loopback behind a test's API server."""

import asyncio
import ssl
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import anyio
from aiohttp import web

from pyinformer.api import PartialObjectMetadata, Quantity, Resource, Selector
from pyinformer.api.apiregistration.v1 import APIService
from pyinformer.api.core.v1 import Pod, Service
from pyinformer.client import Client, NotFound, ServerError
from pyinformer.testing.control_plane.pki import Authority
from pyinformer.testing.polling import eventually

_Amount = str | int | float
_Series = dict[frozenset[tuple[str, str]], str]

_USAGE = "metrics.k8s.io/v1beta1"
_CUSTOM = "custom.metrics.k8s.io/v1beta2"
_EXTERNAL = "external.metrics.k8s.io/v1beta1"
_KINDS = {_USAGE: "PodMetrics", _CUSTOM: "MetricValue", _EXTERNAL: "ExternalMetricValue"}
_SERVICE = {"namespace": "kube-system", "name": "pyinformer-metrics"}


def _tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as directory:
        context.load_cert_chain(*Authority(Path(directory), "ca").issue("tls", "metrics"))
    return context


def _listing(api: str, items: list[dict[str, Any]]) -> web.Response:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    dated = [{**item, "timestamp": now} for item in items]
    return web.json_response({"apiVersion": api, "kind": f"{_KINDS[api]}List", "items": dated})


def _selected(series: _Series, selector: str) -> _Series:
    wanted = Selector(selector)
    return {labels: value for labels, value in series.items() if wanted.matches(dict(labels))}


def _put(series: _Series, labels: Mapping[str, str] | None, value: _Amount | None) -> None:
    key = frozenset((labels or {}).items())
    if value is None:
        series.pop(key, None)
    else:
        series[key] = str(Quantity(value))


class MetricsServer:
    """Serves the values that it is given as resource, custom and external metrics.

    Within its block it is registered with the API server of `client`, which must be on this host.
    A control plane can have one at a time. Each sample is dated now, and `None` removes it.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stack = AsyncExitStack()
        self._usage: dict[tuple[str, str], dict[str, dict[str, str]]] = {}
        self._custom: dict[tuple[str, str, str, str], _Series] = {}
        self._external: dict[tuple[str, str], _Series] = {}

    def set_usage(
        self, namespace: str, pod: str, containers: Mapping[str, Mapping[str, _Amount]] | None
    ) -> None:
        """What a pod's containers use, such as `{"app": {"cpu": "100m"}}`."""
        self._usage[namespace, pod] = {
            name: {resource: str(Quantity(amount)) for resource, amount in usage.items()}
            for name, usage in (containers or {}).items()
        }

    def set_custom(
        self,
        obj: Resource,
        metric: str,
        value: _Amount | None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """A metric of a pod, a Namespace, or an object in one. `labels` are the metric's own."""
        kind = obj.resource_type
        if kind.plural is None:
            raise ValueError(f"the class of {obj!r} must state its plural")
        resource = f"{kind.plural}.{kind.group}".rstrip(".")
        key = obj.namespace or obj.name, resource, obj.name, metric
        _put(self._custom.setdefault(key, {}), labels, value)

    def set_external(
        self,
        namespace: str,
        metric: str,
        value: _Amount | None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Sets one series of an external metric. `labels` identify the series."""
        _put(self._external.setdefault((namespace, metric), {}), labels, value)

    async def __aenter__(self) -> Self:
        try:
            await self._register(await self._listen())
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        # An APIService without its server would break discovery for every later test.
        with anyio.CancelScope(shield=True):
            await self._stack.aclose()

    async def _listen(self) -> int:
        application = web.Application()
        custom = f"{_CUSTOM}/namespaces/{{namespace}}"
        routes = {
            f"{_USAGE}/namespaces/{{namespace}}/pods": self._get_usage,
            f"{custom}/metrics/{{metric}}": self._get_custom,
            f"{custom}/{{resource}}/{{name}}/{{metric}}": self._get_custom,
            f"{_EXTERNAL}/namespaces/{{namespace}}/{{metric}}": self._get_external,
            **dict.fromkeys(_KINDS, self._get_resources),
        }
        for path, handler in routes.items():
            application.router.add_get(f"/apis/{path}", handler)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=await asyncio.to_thread(_tls)).start()
        return int(runner.addresses[0][1])

    async def _register(self, port: int) -> None:
        alias = {"type": "ExternalName", "externalName": "localhost"}
        await self._create(Service.from_dict({"metadata": _SERVICE, "spec": alias}))
        self._stack.push_async_callback(eventually, self._is_forgotten)
        for api in _KINDS:
            group, version = api.split("/")
            spec = {
                "group": group,
                "version": version,
                "service": {**_SERVICE, "port": port},
                "insecureSkipTLSVerify": True,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            }
            metadata = {"name": f"{version}.{group}"}
            await self._create(APIService.from_dict({"metadata": metadata, "spec": spec}))
        await eventually(self._is_served, 60, ignoring=(NotFound, ServerError))

    async def _create(self, obj: Resource) -> None:
        async def delete() -> None:
            with suppress(NotFound):
                await self._client.delete(type(obj), obj.name, namespace=obj.namespace or None)

        await self._client.create(obj)
        self._stack.push_async_callback(delete)

    async def _is_served(self) -> bool:
        for api in _KINDS:
            await self._client.request("GET", f"/apis/{api}")
        kinds = (await self._client.discover()).kinds
        return {kind.resource_type.api_version for kind in kinds} >= _KINDS.keys()

    async def _is_forgotten(self) -> bool:
        found = await self._client.discover()
        known = {*found.failed, *(kind.resource_type.api_version for kind in found.kinds)}
        return known.isdisjoint(_KINDS)

    async def _pod_names(self, request: web.Request) -> list[str]:
        pods = await self._client.list(
            PartialObjectMetadata.of(Pod),
            namespace=request.match_info["namespace"],
            selector=request.query.get("labelSelector", ""),
        )
        return [pod.name for pod in pods]

    async def _get_resources(self, request: web.Request) -> web.Response:
        api = request.path.removeprefix("/apis/")
        name, verb = ("pods", "list") if api == _USAGE else ("metrics", "get")
        resource = {"name": name, "namespaced": True, "kind": _KINDS[api], "verbs": [verb]}
        kind = {"apiVersion": "v1", "kind": "APIResourceList"}
        return web.json_response({**kind, "groupVersion": api, "resources": [resource]})

    async def _get_usage(self, request: web.Request) -> web.Response:
        namespace = request.match_info["namespace"]
        items = [
            {
                "metadata": {"namespace": namespace, "name": pod},
                "window": "0s",
                "containers": [{"name": name, "usage": used} for name, used in usage.items()],
            }
            for pod in await self._pod_names(request)
            if (usage := self._usage.get((namespace, pod)))
        ]
        return _listing(_USAGE, items)

    async def _get_custom(self, request: web.Request) -> web.Response:
        path, selector = request.match_info, request.query.get("metricLabelSelector", "")
        namespace, metric = path["namespace"], path["metric"]
        resource, wanted = path.get("resource", "namespaces"), path.get("name", namespace)
        names = await self._pod_names(request) if (resource, wanted) == ("pods", "*") else [wanted]
        items = []
        for name in names:
            series = _selected(self._custom.get((namespace, resource, name, metric), {}), selector)
            if series:
                total = sum(map(Quantity, series.values()), Quantity())
                about = {"describedObject": {"namespace": namespace, "name": name}}
                items.append({**about, "metric": {"name": metric}, "value": str(total)})
        return _listing(_CUSTOM, items)

    async def _get_external(self, request: web.Request) -> web.Response:
        metric = request.match_info["metric"]
        series = self._external.get((request.match_info["namespace"], metric), {})
        items = [
            {"metricName": metric, "metricLabels": dict(labels), "value": value}
            for labels, value in _selected(series, request.query.get("labelSelector", "")).items()
        ]
        return _listing(_EXTERNAL, items)
