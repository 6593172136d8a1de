"""kcm in the Go binary's place, and with a plug-in."""

import json
import re

import aiohttp
import anyio

from commands import kubectl
from informing import lists
from kcm import command_line, wiring
from kubeadm import KCM, kubeadms_command
from ports import free_port
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.testing import ControlPlane, eventually, refuse

KLOG = re.compile(r'[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.py:\d+\] ".*" logger=.*')


async def test_kubeadms_flags_run_a_cluster(tmp_path):
    port = free_port()
    async with ControlPlane(scheduler=False) as plane, aiohttp.ClientSession() as http:
        command = await kubeadms_command(plane, tmp_path)
        kcm = await plane.spawn("kcm", [*command, f"--secure-port={port}"])

        async def is_ready():
            assert kcm.exit_code is None, kcm.log.read_text()
            async with http.get(f"https://127.0.0.1:{port}/readyz", ssl=False) as reply:
                return reply.ok

        await eventually(is_ready, 120, ignoring=(aiohttp.ClientError,))
        await kubectl(plane, "create", "namespace", "shop")
        await kubectl(plane, "-nshop", "create", "deployment", "web", "--image=web")
        wait = "-nshop", "wait", "--timeout=90s"
        await kubectl(plane, *wait, "--for=jsonpath={.status.replicas}=1", "deployment/web")
        await kubectl(plane, *wait, "--for=create", "configmap/kube-root-ca.crt")
        assert await kubectl(plane, "get", "clusterrole", "admin", "-ojsonpath={.rules}")
        assert await kcm.stop(grace=30) == 0
        holder = "-ojsonpath={.spec.holderIdentity}"
        assert not await kubectl(
            plane, "-nkube-system", "get", "lease/kube-controller-manager", holder
        )
        lines = kcm.log.read_text().splitlines()
    assert [line for line in lines if not KLOG.fullmatch(line) and line[0] != "E"] == []
    assert [line for line in lines if " cannot " in line and "resource" in line] == []
    assert [line for line in lines if "has no effect" in line] == []
    assert sum("lacks these controllers" in line for line in lines) == 1


async def test_a_candidate_outwaits_an_outage_and_answers_its_probes(
    proxy, namespace, monkeypatch, caplog
):
    monkeypatch.setattr(wiring, "_SERVER_TIMEOUT", 0.1)
    monkeypatch.setattr(wiring, "Manager", lambda name, **_: Manager(name))  # No gc.freeze() here.
    proxy.intercept(lambda request: True, refuse(429))
    proxy.intercept(lambda request: True, refuse(403))
    recover, port = proxy.intercept(lambda request: True, refuse(503), times=None), free_port()
    settings = command_line.parse(
        [
            *(f"--kubeconfig={proxy.kubeconfig}", "--controllers=ttl", "--leader-elect"),
            *(f"--leader-elect-resource-namespace={namespace}", f"--secure-port={port}"),
            "--bind-address=127.0.0.1",
        ]
    )

    async def answers(path):
        async with http.get(f"https://127.0.0.1:{port}{path}", ssl=False) as reply:
            return reply.ok

    async with aiohttp.ClientSession() as http, anyio.create_task_group() as group:
        group.start_soon(wiring.run, settings)
        await eventually(lambda: caplog.text.count("cannot reach") > 1)
        assert (await answers("/healthz"), await answers("/readyz")) == (True, False)
        recover()
        await eventually(lambda: answers("/readyz"))
        group.cancel_scope.cancel()


async def test_it_waits_until_the_server_is_healthy(proxy, namespace, monkeypatch):
    """A new server answers before it has made the controllers' roles, and fails /healthz."""
    monkeypatch.setattr(wiring, "Manager", lambda name, **_: Manager(name))  # No gc.freeze() here.
    recover = proxy.intercept(lambda request: request.path == "/healthz", refuse(500), times=None)
    flags = f"--kubeconfig={proxy.kubeconfig}", "--controllers=ttl", "--leader-elect"
    settings = command_line.parse([*flags, f"--leader-elect-resource-namespace={namespace}"])

    async with anyio.create_task_group() as group:
        group.start_soon(wiring.run, settings)
        await eventually(lambda: len(proxy.requests) > 1)
        assert {request.path for request in proxy.requests} == {"/healthz"}
        recover()
        await eventually(lambda: any(request.method == "POST" for request in proxy.requests))
        group.cancel_scope.cancel()


PLUG_IN = """
from pyinformer import Controller
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import ObjectMeta

class Welcome(Controller[Namespace]):
    def __init__(self):
        super().__init__(Namespace, name="welcome")

    async def reconcile(self, namespace, ctx):
        if namespace.name == "NAMESPACE":
            await ctx.apply(ConfigMap(metadata=ObjectMeta(name="hello", namespace=namespace.name)))
"""


async def test_a_plug_in_shares_the_caches(plane, proxy, client, namespace, tmp_path):
    (tmp_path / "welcome.py").write_text(PLUG_IN.replace("NAMESPACE", namespace))
    (info := tmp_path / "welcome-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: welcome\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kcm.controllers]\nwelcome = welcome:Welcome\n")
    kcm = await plane.spawn(
        "plugged",
        [
            *(
                "env",
                f"PYTHONPATH={tmp_path}",
                KCM,
                "--controllers=welcome,serviceaccount,daemonset",
            ),
            *(f"--kubeconfig={plane.kubeconfig}", f"--master={proxy.server}"),
            *("--logging-format=json", "--concurrent-daemonset-syncs=3", "--leader-elect=false"),
        ],
    )
    try:
        await eventually(lambda: client.get(ConfigMap, "hello", namespace=namespace), 90)
    finally:
        await kcm.stop()
    assert len(lists(proxy, "/api/v1/namespaces")) == 1
    lines = [json.loads(line) for line in kcm.log.read_text().splitlines()]
    assert "started with 3 workers" in [line["message"] for line in lines]


async def test_a_403_under_its_own_identity_suggests_the_accounts(plane, namespace):
    await kubectl(plane, "-n", namespace, "create", "deployment", "web", "--image=web")
    kubeconfig = plane.kubeconfig_for("system:kube-controller-manager")
    kcm = await plane.spawn(
        "denied",
        [KCM, f"--kubeconfig={kubeconfig}", "--controllers=deployment", "--leader-elect=false"],
    )
    try:
        await eventually(lambda: kcm.log.read_text().count("forbidden") > 3, 90)
    finally:
        await kcm.stop()
    assert kcm.log.read_text().count("pass --use-service-account-credentials") == 1
