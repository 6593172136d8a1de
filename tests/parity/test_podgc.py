"""podgc looks every 20 s, so one scenario holds all of its cases."""

from owning import Objects
from pyinformer.api.core.v1 import Pod
from stranded_pods import (
    OUT_OF_SERVICE,
    is_forced_out,
    is_lost_with_its_node,
    pod_on,
    silent_node,
)

CONTROLLERS = ["serviceaccount", "podgc"]
FLAGS = ["--terminated-pod-gc-threshold=2"]


async def test_only_the_pods_that_no_one_else_will_remove_are_removed(ns, client, pytestconfig):
    here = Objects(client, ns.name)
    async with (
        silent_node(client, f"{ns.name}-out", taints=[OUT_OF_SERVICE]) as out,
        silent_node(client, f"{ns.name}-ready", "True", [OUT_OF_SERVICE]) as ready,
        silent_node(client, f"{ns.name}-down") as down,
    ):
        # The names are in order of age, since they decide among pods of the same second.
        lost = await pod_on(here, "no-such-node", "a-lost", held=True, phase="Running")
        unscheduled = await pod_on(here, None, "b-unscheduled", held=True)
        shut_down = await pod_on(here, out.name, "c-shut-down", held=True, phase="Running")
        slow = [await pod_on(here, node.name, f"d-{node.name}") for node in (ready, down)]
        for pod in unscheduled, shut_down, *slow:
            await here.delete(pod)
        kept = [
            *[await here.current(pod) for pod in slow],
            await pod_on(here, out.name, "e-running", phase="Running"),
            await pod_on(here, None, "f-pending"),
        ]
        oldest = await pod_on(here, down.name, "g-oldest", phase="Succeeded")
        kept.append(await pod_on(here, down.name, "h-failed", phase="Failed"))
        kept.append(await pod_on(here, down.name, "i-succeeded", phase="Succeeded"))
        evicted = await pod_on(here, down.name, "j-evicted", phase="Failed", reason="Evicted")

        await here.go(evicted, oldest)
        for pod in unscheduled, shut_down:
            ended = await is_forced_out(here, pod)
            assert ended.status.conditions == ()
            assert ended.status.observed_generation == ended.metadata.generation
        await here.are_untouched(lost, *kept)
        # kcm meets the same expectation in tests/controllers, with a shorter quarantine.
        if pytestconfig.getoption("manager") == "go":
            await is_lost_with_its_node(here, lost)
            await here.are_untouched(*kept)

        for pod in lost, unscheduled, shut_down:
            await here.edit(pod, finalizers=None)
        await client.delete_collection(Pod, namespace=ns.name, grace_period_seconds=0)
