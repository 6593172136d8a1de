from contextlib import asynccontextmanager

from autoscaling import AT_ONCE, autoscaler, resource, running
from policy_objects import budget, container, quota
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.api.core.v1 import Pod, ResourceQuota
from pyinformer.testing import MetricsServer
from tests.perturbation.scenarios.scenario import Scenario, create, delete, edit, step
from workloads import bare_pod, workload

servers = []


@asynccontextmanager
async def metrics(cluster):
    async with MetricsServer(cluster.admin) as server:
        servers.append(server)
        yield


async def use_twice_the_goal(client, namespace):
    servers[-1].set_usage(namespace, "web-0", {"app": {"cpu": "100m"}})


def ready(name):
    return create(bare_pod(name, container(cpu="100m"), nodeName="none"), running())


SCENARIOS = [
    Scenario(
        "disruption",
        [
            step("create", ready("web-0"), ready("web-1"), create(budget(minAvailable=1))),
            step("lose_a_pod", delete(Pod, "web-1", grace_period_seconds=0)),
        ],
    ),
    Scenario(
        "horizontalpodautoscaling",
        [
            step(
                "overload",
                use_twice_the_goal,
                create(workload(StatefulSet, 1), {"replicas": 1}),
                ready("web-0"),
                create(autoscaler("web", resource(50), behavior=AT_ONCE)),
            ),
            step("cap", edit(HorizontalPodAutoscaler, "web", spec={"maxReplicas": 1})),
        ],
        flags=lambda plane: ["--horizontal-pod-autoscaler-sync-period=300ms"],
        beside=metrics,
    ),
    Scenario(
        "resourcequota",
        [
            step("create", ready("web-0"), ready("web-1"), create(quota("q", {"pods": 5}))),
            step("lose_a_pod", delete(Pod, "web-1", grace_period_seconds=0)),
            step("tighten", edit(ResourceQuota, "q", spec={"hard": {"requests.cpu": "1"}})),
        ],
    ),
]
