"""kcm on a server that lacks some of the APIs that its controllers watch."""

import logging

import aiohttp
import pytest

from kcm import command_line, wiring
from kubeadm import KCM
from ports import free_port
from pyinformer import Manager
from pyinformer.testing import ControlPlane, eventually, refuse


async def test_a_controller_without_its_api_is_skipped_and_kcm_is_ready():
    port = free_port()
    turned_off = ["--runtime-config=autoscaling/v2=false,batch/v1/cronjobs=false"]
    async with (
        ControlPlane(scheduler=False, api_server_args=turned_off) as plane,
        aiohttp.ClientSession() as http,
    ):
        flags = [
            *(f"--kubeconfig={plane.kubeconfig}", "--leader-elect"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            "--controllers=cronjob,horizontalpodautoscaling,job",
        ]
        kcm = await plane.spawn("kcm", [KCM, *flags])

        async def is_ready():
            assert kcm.exit_code is None, kcm.log.read_text()
            async with http.get(f"https://127.0.0.1:{port}/readyz", ssl=False) as reply:
                return reply.ok and "started with" in kcm.log.read_text()

        await eventually(is_ready, 120, ignoring=(aiohttp.ClientError,))
        lines = kcm.log.read_text().splitlines()
    (cron,) = [line for line in lines if "cronjob" in line.lower()]
    assert "skipping cronjob-controller: the server does not serve CronJob in batch/v1" in cron
    (autoscaler,) = [line for line in lines if "horizontal" in line.lower()]
    assert "does not serve HorizontalPodAutoscaler in autoscaling/v2" in autoscaler


@pytest.fixture
def added(proxy, monkeypatch, caplog):
    """Gives the names of the controllers that kcm would run of `ttl` and `cronjob`."""
    monkeypatch.setattr(wiring, "Manager", lambda name, **_: Manager(name))  # No gc.freeze() here.
    caplog.set_level(logging.INFO, "pyinformer.kcm")

    async def added(**changes):
        flags = [f"--kubeconfig={proxy.kubeconfig}", "--controllers=ttl,cronjob"]
        settings = command_line.parse(flags)
        settings.controllers[:] = [entry._replace(**changes) for entry in settings.controllers]
        async with wiring.assembled(settings) as (manager, _):
            return sorted(manager.spec.controllers)

    return added


def asks_for_batch(request):
    return request.path == "/apis/batch/v1"


async def test_a_server_that_is_starting_is_asked_again(proxy, added):
    proxy.intercept(asks_for_batch, refuse(403))
    proxy.intercept(asks_for_batch, refuse(503))
    proxy.intercept(asks_for_batch, refuse(404))
    assert await added() == ["ttl-controller"]


async def test_nothing_is_skipped_if_discovery_fails(proxy, added, caplog):
    proxy.intercept(asks_for_batch, refuse(400), times=None)
    assert await added() == ["cronjob-controller", "ttl-controller"]
    assert "starting every controller, since discovery failed" in caplog.text


async def test_a_plug_in_waits_for_its_kind(proxy, added):
    proxy.intercept(asks_for_batch, refuse(404), times=None)
    assert await added(waits_for_kinds=True) == ["cronjob-controller", "ttl-controller"]
