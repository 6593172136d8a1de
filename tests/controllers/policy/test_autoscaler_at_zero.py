"""The `ScaledToZero` condition stays true to the target, whichever write of a rescale fails."""

from functools import partial

from autoscaling import AT_ONCE
from gated.autoscalers import scaled_by_a_queue, size
from kcm_controllers.policy.horizontalpodautoscaling import AutoscalerController, AutoscalerSettings
from pyinformer import Client, Manager
from pyinformer.testing import ControlPlane, FaultProxy, MetricsServer, hang
from sandbox import Sandbox, becomes


def autoscaling():
    manager = Manager("kcm", shutdown_timeout=0)
    settings = AutoscalerSettings(sync_period=0.1, wakes_any_zero=False, marks_own_zero=True)
    manager.add(AutoscalerController(settings))
    return manager


async def scales_and_never_hears_back(proxy, request):
    await proxy.forward(request)
    await hang(proxy, request)


async def test_a_manager_may_stop_right_after_each_rescale():
    gates = ["--feature-gates=HPAScaleToZero=true"]
    async with (
        ControlPlane(scheduler=False, api_server_args=gates) as plane,
        FaultProxy(plane) as proxy,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        Client.connect(kubeconfig=proxy.kubeconfig, qps=None) as proxied,
        MetricsServer(client) as metrics,
    ):
        ns = Sandbox(client, "default", plane, None)
        target, hpa = await scaled_by_a_queue(
            ns, metrics, "q", 0, 2, minReplicas=0, behavior=AT_ONCE
        )
        for length, replicas in (0, 0), (300, 3):
            metrics.set_external(ns.name, "q", length)
            proxy.intercept(
                lambda request: request.method == "PUT" and request.path.endswith("/scale"),
                scales_and_never_hears_back,
            )
            async with autoscaling().running(proxied):
                await becomes(partial(size, ns, target), replicas)
            await ns.patch(target, status={"replicas": replicas})

        async def reason():
            return (await ns.condition(hpa, "ScaledToZero"))[1]

        assert await reason() == "ScaledToZero"
        async with autoscaling().running(proxied):
            await becomes(reason, "NotScaledToZero")
