from objects import config_map
from owning import Objects, dead_reference, reference
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod
from tests.perturbation.scenarios.scenario import Scenario, create, delete, step, until_gone
from workloads import bare_pod


async def make_families(client, namespace):
    here = Objects(client, namespace)
    for name in "background", "foreground", "orphan":
        child = await here.make(f"{name}-child", reference(await here.make(name), True))
        await here.make(f"{name}-grandchild", reference(child, True))
    await here.make("shared", reference(await here.make("keeper")), dead_reference())


async def fill_another(client, namespace):
    await client.create(Namespace(metadata={"name": "doomed"}))
    await client.create(config_map("kept-so-far", "doomed"))


SCENARIOS = [
    Scenario(
        "garbagecollector",
        [
            make_families,
            step("background", delete(ConfigMap, "background")),
            step("foreground", delete(ConfigMap, "foreground", propagation="Foreground")),
            step("orphan", delete(ConfigMap, "orphan", propagation="Orphan")),
        ],
        others=(),
    ),
    Scenario(
        "namespace",
        [
            fill_another,
            step("delete", delete(Namespace, "doomed"), until_gone(Namespace, "doomed")),
        ],
        patience=20,
    ),
    Scenario(
        "podgc",
        [
            step(
                "finish",
                create(bare_pod("evicted"), {"phase": "Failed", "reason": "Evicted"}),
                create(bare_pod("kept"), {"phase": "Succeeded"}),
                until_gone(Pod, "evicted"),
            )
        ],
        flags=lambda plane: ["--terminated-pod-gc-threshold=1"],
        patience=30,
    ),
]
