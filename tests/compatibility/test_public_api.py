"""What was released keeps working. `release/api.json` describes commit 2f21513."""

import copy
import json
from pathlib import Path

import aiohttp
import pytest

from pyinformer import Manager
from pyinformer.api.core.v1 import Namespace
from pyinformer.runtime import Serving
from pyinformer.testing.control_plane.pki import Authority
from tools import public_api

RELEASED = json.loads((Path(__file__).with_name("release") / "api.json").read_text())


def test_names_parameters_and_flags_are_as_released():
    assert list(public_api.breaks(RELEASED, public_api.describe(public_api.ROOT))) == []


@pytest.mark.parametrize(
    ("name", "aspect", "change", "message"),
    [
        ("pyinformer", "members", lambda old: old[1:], "has lost Client"),
        ("pyinformer.client.Gone", "bases", lambda old: old[1:], "has lost ApiError"),
        ("pyinformer.runtime.Context", "members", lambda old: [], "has lost client"),
        ("pyinformer.runtime.Manager.controller", "keywords", lambda old: [], "has lost owns"),
        ("pyinformer.runtime.Manager()", "required", lambda old: [*old, "clock"], "requires clock"),
        ("pyinformer.client.Client.get", "positional", lambda old: old[::-1], "by position"),
        ("pyinformer.client.Client.get", "async", lambda old: False, "plain and async"),
        ("pyinformer.api.core.v1.PodSpec", "members", lambda old: [], "has lost node_name"),
        ("$ pyinformer run", "members", lambda old: [], "has lost --leader-elect"),
        ("$ kcm", "members", lambda old: [], "has lost --profiling"),
    ],
)
def test_the_comparison_notices_a_break(name, aspect, change, message):
    changed = copy.deepcopy(RELEASED)
    changed[name][aspect] = change(changed[name][aspect])
    assert message in " ".join(public_api.breaks(RELEASED, changed))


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
