"""The autoscaler on the real server, when replies are wrong and others write too."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
from aiohttp import web

from autoscaling import autoscaler, clear_away, metric, resource, still_target
from kcm_controllers.policy import kind_finder
from kcm_controllers.policy.horizontalpodautoscaling import AutoscalerController, AutoscalerSettings
from kcm_controllers.policy.horizontalpodautoscaling.metrics_api import MetricsApi
from kcm_controllers.policy.horizontalpodautoscaling.replicas import MetricError
from kcm_controllers.policy.kind_finder import KindFinder
from pyinformer import Manager
from pyinformer.api import Selector
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.autoscaling.v2 import MetricIdentifier
from pyinformer.client import Forbidden
from pyinformer.testing import refuse
from sandbox import Sandbox, becomes, stays
from waiting import eventually
from workloads import with_metadata, workload


@pytest.fixture
async def ns(client, namespace, plane):
    sandbox = Sandbox(client, namespace, plane, None)
    yield sandbox
    await clear_away(sandbox)


@asynccontextmanager
async def running(client, sync_period):
    manager = Manager("kcm")
    manager.add(AutoscalerController(AutoscalerSettings(sync_period=sync_period)))
    async with manager.running(client):
        yield


def answer(proxy, ending, body):
    async def action(proxy, request):
        return web.json_response(body)

    proxy.intercept(lambda request: request.path.endswith(ending), action, times=None)


def is_resize(request):
    return request.method == "PUT" and request.path.endswith("/scale")


async def size(ns, target):
    return (await ns.get(target)).spec.replicas


@pytest.mark.parametrize(
    ("meanwhile", "replicas"), [({"status": {"replicas": 0}}, 3), ({"spec": {"replicas": 7}}, 7)]
)
async def test_a_conflict_is_retried_unless_the_size_has_changed(
    ns, proxy, proxied, meanwhile, replicas
):
    async def interfere(proxy, request):
        await ns.patch(target, **meanwhile)
        return await proxy.forward(request)

    target = await still_target(ns, None, "web", [None])
    await ns.create(autoscaler("web", minReplicas=3))
    proxy.intercept(is_resize, interfere)
    async with running(proxied, 600):
        await eventually(lambda: sum(r.path.endswith("/scale") for r in proxy.requests) >= 3)
        await becomes(partial(size, ns, target), replicas)
        await stays(partial(size, ns, target), replicas, 0.4)


async def test_a_refused_resize_is_reported_and_tried_again(ns, proxy, proxied):
    target = await still_target(ns, None, "web", [None])
    hpa = await ns.create(autoscaler("web", metric("External", "jobs", "1")))
    answer(proxy, "/jobs", {"items": [{"value": "2"}]})
    allow = proxy.intercept(is_resize, refuse(403), times=None)
    async with running(proxied, 0.1):
        message = "the HPA controller was unable to update the target scale: injected 403"
        expected = "False", "FailedUpdateScale", message
        await becomes(partial(ns.condition, hpa, "AbleToScale"), expected)
        allow()
        await becomes(partial(size, ns, target), 2)


async def test_one_whose_target_is_gone_stands_in_no_others_way(ns, proxy, proxied):
    async def reason():
        return (await ns.condition(ours, "ScalingActive") or "  ")[1]

    answer(proxy, "/jobs", {"items": [{"value": "1"}]})
    await still_target(ns, None, "web", [None])
    rival = await ns.create(with_metadata(workload(StatefulSet, 1, "web"), name="rival"))
    await ns.create(autoscaler("rival", metric("External", "jobs", "1")))
    ours = await ns.create(autoscaler("web", metric("External", "jobs", "1")))
    async with running(proxied, 0.1):
        await becomes(reason, "AmbiguousSelector")
        await ns.delete(rival)
        await becomes(reason, "ValidMetricFound")


@pytest.mark.parametrize(
    "body",
    [
        [],
        {"items": "x"},
        {"items": [{}]},
        {"items": [{"value": "x"}]},
        {"items": [{"value": "1e99"}]},
    ],
)
async def test_a_malformed_reply_fails_only_its_metric(proxy, proxied, body):
    answer(proxy, "/jobs", body)
    with pytest.raises(MetricError, match="unable to fetch metrics from external"):
        await MetricsApi(proxied, KindFinder()).external("a", MetricIdentifier(name="jobs"))


@pytest.mark.parametrize("name", ["..", "a/b", "a%2Fb", ""])
async def test_a_name_cannot_leave_its_path_segment(proxy, proxied, name):
    with pytest.raises(MetricError, match="cannot be part of a path"):
        await MetricsApi(proxied, KindFinder()).external("a", MetricIdentifier(name=name))
    assert not proxy.requests


async def test_an_adapter_that_serves_only_the_older_version(proxy, proxied):
    answer(proxy, "/custom.metrics.k8s.io", {"versions": [{"version": "v1beta1"}]})
    item = {"describedObject": {"name": "p"}, "metricName": "m", "window": 60, "value": "2"}
    answer(proxy, "/v1beta1/namespaces/a/pods/*/m", {"items": [item]})
    api = MetricsApi(proxied, KindFinder())
    found = await api.of_pods("a", Selector("app=web"), MetricIdentifier(name="m"))
    assert found["p"].value == 2000


async def test_one_request_serves_all_resource_metrics_of_a_sync(ns, proxy, proxied):
    usage = {"metadata": {"name": "web-0"}, "containers": [{"name": "app", "usage": {"cpu": "3"}}]}
    answer(proxy, f"v1beta1/namespaces/{ns.name}/pods", {"items": [usage]})
    target = await still_target(ns, None, "web", [None])
    await ns.create(autoscaler("web", *(resource(str(n)) for n in range(1, 200))))
    async with running(proxied, 600):
        await becomes(partial(size, ns, target), 3)
    assert sum("metrics.k8s.io" in request.path for request in proxy.requests) == 1


async def test_a_known_kind_outlasts_a_failure_of_discovery(proxy, proxied, monkeypatch):
    monkeypatch.setattr(kind_finder, "_TTL_SECONDS", 0)
    monkeypatch.setattr(kind_finder, "_MISS_TTL_SECONDS", 0)
    kinds = KindFinder()
    found = await kinds.find(proxied, "apps/v1", "Deployment")
    proxy.intercept(lambda request: request.path == "/apis", refuse(403), times=None)
    assert await kinds.find(proxied, "apps/v1", "Deployment") == found
    with pytest.raises(Forbidden):
        await kinds.find(proxied, "apps/v1", "Unheard")
