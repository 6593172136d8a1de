import json

import pytest

from pyinformer.api.apiregistration.v1 import APIService
from pyinformer.client import AlreadyExists
from pyinformer.testing import MetricsServer
from workloads import bare_pod


async def test_it_serves_what_it_is_given_and_leaves_nothing_behind(client, namespace):
    async def items(api, path, **query):
        url = f"/apis/{api}/v1beta1/namespaces/{namespace}/{path}"
        return json.loads(await client.request("GET", url, query=query))["items"]

    async def use_until_it_fails():
        async with MetricsServer(client) as metrics:
            with pytest.raises(AlreadyExists):
                await MetricsServer(client).__aenter__()
            for pod in "web", "db":
                metrics.set_usage(namespace, pod, {"app": {"cpu": 0.5}})
            [web] = await items("metrics.k8s.io", "pods", labelSelector="app=web")
            assert web["containers"] == [{"name": "app", "usage": {"cpu": "500m"}}]
            metrics.set_usage(namespace, "web", None)
            assert [p["metadata"]["name"] for p in await items("metrics.k8s.io", "pods")] == ["db"]

            for queue, value in ("a", 1), ("b", 2), ("a", None):
                metrics.set_external(namespace, "jobs", value, labels={"queue": queue})
            [left] = await items("external.metrics.k8s.io", "jobs")
            assert left["value"] == "2"
            metrics.set_external(namespace, "jobs", "many")

    for app in "web", "db":
        await client.create(bare_pod(app, app=app).merge({"metadata": {"namespace": namespace}}))
    with pytest.raises(ValueError, match="not a quantity"):
        await use_until_it_fails()
    assert not [each for each in await client.list(APIService) if "metrics" in each.name]
    assert not (await client.discover()).failed
