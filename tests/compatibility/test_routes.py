"""Probes, scrapers and installed webhook configurations name these paths."""

import aiohttp

from pyinformer import Manager
from pyinformer.api.core.v1 import Namespace
from pyinformer.runtime import Serving
from pyinformer.testing.control_plane.pki import Authority


async def test_a_managers_routes_are_as_released(client, tmp_path):
    manager = Manager("test")

    @manager.controller(Namespace)
    async def reconcile(namespace, ctx): ...

    @manager.validating(Namespace)
    async def check(namespace, admission): ...

    @manager.mutating(Namespace)
    async def adjust(namespace, admission):
        return namespace

    Authority(tmp_path, "ca").issue("tls", "webhook")
    addresses = dict.fromkeys(["health", "trace", "webhooks"], "127.0.0.1:0")
    review = {"request": {"uid": "1", "operation": "CREATE", "object": {"metadata": {}}}}
    async with (
        manager.running(client, serving=Serving(**addresses, certificates=tmp_path)),
        aiohttp.ClientSession(raise_for_status=True) as http,
    ):
        await manager.wait_for_sync(30)
        for server, path, expected in [
            ("health", "/healthz", "ok\n"),
            ("health", "/readyz", "ok\n"),
            ("health", "/metrics", "controller_runtime_reconcile_total"),
            ("trace", "/debug/trace?kind=namespace&name=absent", "[]"),
        ]:
            async with http.get(f"http://{manager.addresses[server]}{path}") as response:
                assert expected in await response.text()
        for path in "/validate/check", "/mutate/adjust":
            url = f"https://{manager.addresses['webhooks']}{path}"
            async with http.post(url, json=review, ssl=False) as response:
                assert (await response.json())["response"]["allowed"]
