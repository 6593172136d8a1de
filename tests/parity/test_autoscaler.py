"""HorizontalPodAutoscalers, with metrics that come through the aggregation layer."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

from autoscaling import AT_ONCE, autoscaler, clear_away, metric, resource, running, still_target
from policy_objects import container, scalable_kind
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import Namespace, Pod
from pyinformer.testing import MetricsServer
from sandbox import becomes, stays
from workloads import bare_pod, deployment

CONTROLLERS = ["serviceaccount", "deployment", "replicaset", "horizontalpodautoscaling"]
FLAGS = [
    "--horizontal-pod-autoscaler-sync-period=500ms",
    "--horizontal-pod-autoscaler-downscale-stabilization=3s",
    "--horizontal-pod-autoscaler-tolerance=0.2",
    "--horizontal-pod-autoscaler-cpu-initialization-period=1m",
    "--horizontal-pod-autoscaler-initial-readiness-delay=5s",
]
FOUND = "the HPA was able to successfully calculate a replica count from "
UNABLE = "the HPA was unable to compute the replica count: "
CPU = "cpu resource utilization (percentage of request)"


@pytest.fixture
async def ns(ns):
    yield ns
    await clear_away(ns, Deployment)


@pytest.fixture
async def metrics(client):
    async with MetricsServer(client) as server:
        yield server


async def size(ns, target):
    return (await ns.get(target)).to_dict()["spec"]["replicas"]


async def says(ns, hpa, type, *expected):
    """Wait for a condition: its status, its reason and, if given, its message."""

    async def read():
        return (await ns.condition(hpa, type) or ())[: len(expected)]

    await becomes(read, expected)


async def has_event(ns, hpa, reason, message):
    type = "Normal" if reason == "SuccessfulRescale" else "Warning"
    await ns.has_event(hpa, "horizontal-pod-autoscaler", type, reason, message)


async def current_metrics(ns, hpa):
    return (await ns.get(hpa)).status.to_dict().get("currentMetrics")


async def all_of(*cases):
    results = await asyncio.gather(*cases, return_exceptions=True)
    if errors := [each for each in results if each is not None]:
        raise BaseExceptionGroup("cases failed", errors)


async def test_each_kind_of_metric(ns, metrics):
    async def scales(target, spec, replicas, source, current):
        hpa = await ns.create(autoscaler(target.name, spec, behavior=AT_ONCE))
        await becomes(partial(size, ns, target), replicas)
        await says(ns, hpa, "ScalingActive", "True", "ValidMetricFound", FOUND + source)
        [(member, given)] = [each for each in spec.items() if each[0] != "type"]
        status = {name: value for name, value in given.items() if name != "target"}
        expected = [{"type": spec["type"], member: {**status, "current": current}}]
        await becomes(partial(current_metrics, ns, hpa), expected)
        why = f"{source} above target" if replicas > 2 else "All metrics below target"
        await has_event(ns, hpa, "SuccessfulRescale", f"New size: {replicas}; reason: {why}")
        assert (await ns.get(hpa)).status.last_scale_time

    make = partial(still_target, ns, metrics)
    both = {"app": {"cpu": "150m", "memory": "3Mi"}, "side": {"cpu": "10m", "memory": "1Mi"}}
    sidecar = {"initContainers": [container("side", sidecar=True, cpu="100m")]}
    whole = {"resources": {"requests": {"cpu": "400m"}}}
    names = "pods", "object", "shared", "space", "queue", "each"
    targets = {name: await make(name, [None, None]) for name in names}
    odd = "q?a=b&c #é"
    for pod in await ns.client.list(Pod, namespace=ns.name, selector="app=pods"):
        metrics.set_custom(pod, odd, "1500m", labels={"verb": "GET"})
        metrics.set_custom(pod, odd, "99", labels={"verb": "PUT"})
    metrics.set_custom(targets["object"], "hits", "25")
    metrics.set_custom(await ns.client.get(Namespace, ns.name), "hits", "20")
    for shard, queue in enumerate("aab"):
        metrics.set_external(ns.name, odd, 10, labels={"queue": queue, "shard": str(shard)})
    described = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "object"}
    another = {"apiVersion": "v1", "kind": "Namespace", "name": "kube-system"}
    queue_a = (
        "&LabelSelector{MatchLabels:map[string]string{queue: a,},"
        "MatchExpressions:[]LabelSelectorRequirement{},}"
    )
    await all_of(
        scales(
            await make("cpu", [both, both], **sidecar),
            resource(50),
            4,
            CPU,
            {"averageUtilization": 80, "averageValue": "160m"},
        ),
        scales(
            await make("whole", ["50m", "51m"], **whole),
            resource(50),
            1,
            CPU,
            {"averageUtilization": 12, "averageValue": "50m"},
        ),
        scales(
            await make("memory", [both, both]),
            resource("3Mi", "memory"),
            3,
            "memory resource",
            {"averageValue": "4Mi"},
        ),
        scales(
            await make("share", [both, both], container(memory="4Mi")),
            resource(50, "memory", container="app"),
            3,
            "memory container resource utilization (percentage of request)",
            {"averageUtilization": 75, "averageValue": "3Mi"},
        ),
        scales(
            await make("container", [both, both], **sidecar),
            resource(50, container="side"),
            1,
            "cpu container resource utilization (percentage of request)",
            {"averageUtilization": 10, "averageValue": "10m"},
        ),
        scales(
            targets["pods"],
            metric("Pods", odd, "1", {"verb": "GET"}),
            3,
            f"pods metric {odd}",
            {"averageValue": "1500m"},
        ),
        scales(
            targets["object"],
            metric("Object", "hits", "=10", describedObject=described),
            5,
            "StatefulSet metric hits",
            {"value": "25"},
        ),
        scales(
            targets["shared"],
            metric("Object", "hits", "10", describedObject=described),
            3,
            "external metric hits(nil)",
            {"averageValue": "12500m"},
        ),
        scales(
            targets["space"],
            metric("Object", "hits", "=10", describedObject=another),
            4,
            "Namespace metric hits",
            {"value": "20"},
        ),
        scales(
            targets["queue"],
            metric("External", odd, "=10", {"queue": "a"}),
            4,
            f"external metric {odd}({queue_a})",
            {"value": "20"},
        ),
        scales(
            targets["each"],
            metric("External", odd, "6"),
            5,
            f"external metric {odd}(nil)",
            {"averageValue": "15"},
        ),
    )


async def test_limits_and_doubts(ns, metrics):
    async def settles(name, usages, replicas, *condition, specs=None, size_=None, **spec):
        target = await still_target(ns, metrics, name, usages, replicas=size_)
        if name == "cold":
            await ns.patch(bare_pod("cold-1"), status=running(30, 10, ready=False))
        hpa = await ns.create(autoscaler(name, *specs or [resource(50)], **spec))
        await says(ns, hpa, *condition)
        await becomes(partial(size, ns, target), replicas)
        await stays(partial(size, ns, target), replicas, 1.2)

    def rules(*policies, **rest):
        listed = [{"type": type, "value": value, "periodSeconds": 600} for type, value in policies]
        return {"policies": listed, "stabilizationWindowSeconds": 0, **rest}

    high, low = ["500m"] * 2, ["1m"] * 4
    limited, able, active = ("ScalingLimited", "True"), ("AbleToScale", "True"), "ScalingActive"
    ready, broken = (*able, "ReadyForNewScale"), [resource(50), metric("External", "nil", "1")]
    slowest = {"scaleUp": rules(("Pods", 1), ("Percent", 200), selectPolicy="Min")}
    fastest = {"scaleDown": rules(("Pods", 1), ("Percent", 30))}
    never = {"scaleDown": rules(("Pods", 1), selectPolicy="Disabled")}
    patient = {"scaleUp": {"stabilizationWindowSeconds": 600}}
    await all_of(
        settles("tolerated", ["59m"] * 2, 2, *ready),
        settles("missing", ["90m", None], 2, *ready),
        settles("cold", ["150m", "900m"], 3, *ready),
        settles("most", high, 5, *limited, "TooManyReplicas", maxReplicas=5),
        settles("least", low, 2, *limited, "TooFewReplicas", minReplicas=2),
        settles("slowest", high, 3, *limited, "ScaleUpLimit", behavior=slowest),
        settles("fastest", low, 2, *limited, "ScaleDownLimit", behavior=fastest),
        settles("never", low, 4, *limited, "ScaleDownLimit", behavior=never),
        settles("patient", high, 2, *able, "ScaleUpStabilized", behavior=patient),
        settles("off", [], 0, active, "False", "ScalingDisabled"),
        settles("above", [], 3, active, "False", size_=9, maxReplicas=3),
        settles("below", [], 3, active, "False", size_=1, minReplicas=3),
        settles("up", ["100m"] * 2, 4, active, "True", specs=broken),
        settles("down", low, 4, active, "False", specs=broken, behavior=AT_ONCE),
    )
    down = await ns.get(autoscaler("down"))
    assert [each.type for each in down.status.current_metrics] == ["Resource", ""]
    summary = (
        "invalid metrics (1 invalid out of 2), first error is: failed to get nil external metric "
        "value: failed to get nil external metric: unable to get external metric "
        f"{ns.name}/nil/nil: no metrics returned from external metrics API"
    )
    await has_event(ns, down, "FailedComputeMetricsReplicas", summary)
    why = "New size: 3; reason: Current number of replicas above Spec.MaxReplicas"
    await has_event(ns, await ns.get(autoscaler("above")), "SuccessfulRescale", why)


async def test_an_external_metric_is_asked_for_in_lower_case(ns, metrics):
    metrics.set_external(ns.name, "queuedepth", 3)
    target = await still_target(ns, metrics, "web", [None])
    hpa = await ns.create(autoscaler("web", metric("External", "QueueDepth", "1")))
    await becomes(partial(size, ns, target), 3)
    source = "external metric QueueDepth(nil)"
    await says(ns, hpa, "ScalingActive", "True", "ValidMetricFound", FOUND + source)


async def test_extreme_numbers(ns, metrics, pytestconfig):
    """The managers differ here on purpose, as docs/kcm/controllers/policy.md lists."""

    async def outcome(name, value, goal, *, kcm, go, status_replicas=2):
        """Each manager's answer is a size, and what the status shows of the metric."""

        async def read():
            shown = (await current_metrics(ns, hpa) or [{"external": {"current": None}}])[0]
            return await size(ns, target), shown.get("external", {}).get("current", "failed")

        metrics.set_external(ns.name, name, value)
        target = await still_target(ns, metrics, name, [None, None])
        await ns.patch(target, status={"replicas": status_replicas})
        spec = metric("External", name, goal)
        hpa = await ns.create(autoscaler(name, spec, behavior=AT_ONCE, maxReplicas=5))
        await becomes(read, kcm if pytestconfig.getoption("manager") == "kcm" else go)

    most, least = ({"averageValue": f"{n}m"} for n in (2**63 - 1, -(2**63)))
    await all_of(
        outcome("overflow", "10G", "=1m", kcm=(5, {"value": "10G"}), go=(1, {"value": "10G"})),
        outcome("negative", "-50", "10", kcm=(1, {"averageValue": "-25"}), go=(5, most)),
        outcome("huge", "9e18", "=10", kcm=(2, "failed"), go=(1, {"value": "0"})),
        outcome(
            "zero", "41", "10", kcm=(5, {"averageValue": "41"}), go=(5, least), status_replicas=0
        ),
    )


async def test_a_deployment_follows_its_load(ns, metrics):
    metrics.set_external(ns.name, "jobs", 7)
    web = await ns.create(deployment(1))
    spec = metric("External", "jobs", "1")
    hpa = await ns.create(autoscaler("web", spec, target={"kind": "Deployment"}))
    for step in 4, 7:  # Without a behaviour, a step is at most to double, or to 4.
        why = f"New size: {step}; reason: external metric jobs(nil) above target"
        await has_event(ns, hpa, "SuccessfulRescale", why)
    metrics.set_external(ns.name, "jobs", 2)
    await says(ns, hpa, "AbleToScale", "True", "ScaleDownStabilized")
    await becomes(partial(size, ns, web), 2)

    async def numbers():
        status = (await ns.get(hpa)).status
        return status.current_replicas, status.desired_replicas

    await becomes(numbers, (2, 2))


async def test_what_cannot_be_scaled_says_why(ns, metrics):
    async def fails(name, spec, message, *containers):
        await still_target(ns, metrics, name, ["1m"], *containers)
        hpa, reason = await ns.create(autoscaler(name, spec)), f"FailedGet{spec['type']}Metric"
        await says(ns, hpa, "ScalingActive", "False", reason, UNABLE + message)
        await has_event(ns, hpa, reason, message)

    async def lacks(name, target, message):
        hpa = await ns.create(autoscaler(name, target=target))
        text = f"the HPA controller was unable to get the target's current scale: {message}"
        await says(ns, hpa, "AbleToScale", "False", "FailedGetScale", text)
        await has_event(ns, hpa, "FailedGetScale", message)

    async def rivals():
        await still_target(ns, metrics, "one", ["50m"])
        for hpa in [await ns.create(autoscaler(n, target={"name": "one"})) for n in ("x", "y")]:
            await says(ns, hpa, "ScalingActive", "False", "AmbiguousSelector")
        both = f"{ns.name}/x {ns.name}/y", f"{ns.name}/y {ns.name}/x"
        start = "pods by selector app=one are controlled by multiple HPAs"
        assert (await ns.condition(hpa, "ScalingActive"))[2] in [f"{start}: [{b}]" for b in both]
        await ns.delete(autoscaler("x"))
        await says(ns, hpa, "ScalingActive", "True")

    unready = "did not receive metrics for targeted pods (pods might be unready)"
    service = {"apiVersion": "v1", "kind": "Service", "name": "s"}
    await all_of(
        fails(
            "a",
            resource(50),
            "failed to get cpu utilization: missing request for cpu in container app of Pod a-0",
            container(),
        ),
        fails("b", resource("1", container="nil"), f"failed to get cpu usage: {unready}"),
        fails(
            "c",
            metric("Pods", "m", "1"),
            "unable to get metric m: no metrics returned from custom metrics API",
        ),
        fails(
            "d",
            metric("Object", "m", "=1", describedObject=service),
            f"unable to get metric m: Service on {ns.name} s/unable to fetch metrics from custom "
            "metrics API: the custom metrics API server returned 0 results when we asked for "
            "exactly one",
        ),
        lacks("e", {"kind": "Nil"}, 'no matches for kind "Nil" in group "apps"'),
        lacks("f", {}, 'statefulsets.apps "f" not found'),
        rivals(),
    )


async def test_without_a_metrics_server(ns):
    await still_target(ns, None, "web", [None])
    hpa = await ns.create(autoscaler("web", resource(50), metric("Pods", "m", "1")))
    message = (
        "failed to get cpu utilization: unable to get metrics for resource cpu: unable to fetch "
        "metrics from resource metrics API: the server could not find the requested resource "
        "(get pods.metrics.k8s.io)"
    )
    await says(ns, hpa, "ScalingActive", "False", "FailedGetResourceMetric", UNABLE + message)
    await says(ns, hpa, "AbleToScale", "True", "SucceededGetScale")


async def test_a_custom_kind_is_scaled(ns, metrics, managers, pytestconfig):
    group = "autoscaler.example.com"
    async with scalable_kind(ns.client, group) as kind, AsyncExitStack() as stack:
        if pytestconfig.getoption("manager") == "go":  # It looks for new kinds only every 30 s.
            await stack.enter_async_context(managers.another("go", CONTROLLERS[-1:], FLAGS))
        metrics.set_external(ns.name, "jobs", 3)
        herd = await ns.create(kind.from_dict({"metadata": {"name": "h"}, "spec": {"replicas": 1}}))
        target = {"apiVersion": f"{group}/v1", "kind": "Herd"}
        hpa = await ns.create(autoscaler("h", metric("External", "jobs", "1"), target=target))
        await has_event(ns, hpa, "SelectorRequired", "selector is required")
        status = {"replicas": 1, "selector": "app in (a,b),!old"}
        await ns.client.patch(kind, "h", {"status": status}, namespace=ns.name)
        await becomes(partial(size, ns, herd), 3)
        await ns.delete(hpa)
