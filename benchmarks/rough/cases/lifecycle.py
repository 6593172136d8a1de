"""Cases of the garbage collector and podgc."""

import uuid
from dataclasses import replace
from typing import Any

from benchmarks.rough.case import Case, Scene, pod_template, unique_name
from kcm.served_apis import in_version
from pyinformer.api import PartialObjectMetadata
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.core.v1 import ConfigMap, Node, Pod, PodTemplate
from pyinformer.api.storagemigration.v1 import StorageVersionMigration
from pyinformer.testing.faults.slow_webhook import slow_webhook

_STRANDED_GOES = "until the out-of-service node's pod goes, s"


def _dead_owners(count: int) -> dict[str, Any]:
    kind = {"apiVersion": "v1", "kind": "Pod"}
    references = [{**kind, "name": f"p{n}", "uid": str(uuid.uuid4())} for n in range(count)]
    return {"ownerReferences": references}


async def _many_owners(scene: Scene) -> None:
    prefix = unique_name()
    await scene.each(
        scene.create(ConfigMap, f"{prefix}-{number}", metadata=_dead_owners(5000))
        for number in range(scene.sized(20))
    )


async def _until_gone(scene: Scene, kind: type[ConfigMap | Pod], name: str) -> None:
    async def is_gone() -> bool:
        return not await scene.client.list(
            PartialObjectMetadata.of(kind),
            namespace=scene.namespace,
            field_selector={"metadata.name": name},
        )

    await scene.until(is_gone)


async def _garbage_goes(scene: Scene) -> None:
    garbage = await scene.create(ConfigMap, unique_name(), metadata=_dead_owners(1))
    await _until_gone(scene, ConfigMap, garbage.name)


async def _finished_pods(scene: Scene) -> None:
    template = pod_template("done")
    await scene.each(
        scene.create(Pod, f"done-{number}", **template, status={"phase": "Succeeded"})
        for number in range(scene.sized(1000))
    )
    webhook = slow_webhook(scene.client, ["DELETE"], ["pods"], 5, namespace=scene.namespace)
    await scene.stack.enter_async_context(webhook)


async def _node_goes_out_of_service(scene: Scene) -> None:
    elsewhere = replace(scene, namespace=unique_name())
    await elsewhere.open()
    taints = [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]
    status = {"conditions": [{"type": "Ready", "status": "False"}]}
    node = await scene.create(Node, unique_name(), spec={"taints": taints}, status=status)
    pod = await elsewhere.create(Pod, "stranded", **pod_template("a", nodeName=node.name))
    async with scene.timed(_STRANDED_GOES):
        await _until_gone(elsewhere, Pod, pod.name)


async def _many_kinds(scene: Scene) -> None:
    async def define(number: int) -> None:
        group, schema = f"{scene.namespace}.example.com", {"openAPIV3Schema": {"type": "object"}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": f"Kind{number}", "plural": f"kind{number}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        await scene.create(CustomResourceDefinition, f"kind{number}s.{group}", spec=spec)

    await scene.each(define(number) for number in range(scene.sized(300)))


_MIGRATOR = "--feature-gates=StorageVersionMigrator=true,InformerResourceVersion=true"


async def _many_templates(scene: Scene) -> None:
    names = (f"t{index}" for index in range(scene.sized(5000)))
    await scene.each(scene.create(PodTemplate, n, template=pod_template(n)) for n in names)


async def _migrate_templates(scene: Scene) -> None:
    spec = {"resource": {"version": "v1", "resource": "podtemplates"}}
    await scene.create(in_version(StorageVersionMigration, "v1alpha1"), scene.namespace, spec=spec)


CASES = [
    Case("a start with 300 CRDs", prepare=_many_kinds, bystander=_garbage_goes, in_tests=False),
    Case(
        "40 objects with 5,000 absent owners",
        prepare=_many_owners,
        provoke=_many_owners,
        bystander=_garbage_goes,
    ),
    Case(
        "1,000 finished pods under a slow webhook",
        prepare=_finished_pods,
        provoke=_node_goes_out_of_service,
        limits={_STRANDED_GOES: 25},
        flags=["--terminated-pod-gc-threshold=1"],
        in_tests=False,
    ),
    Case(
        "a storage migration of 5,000 objects",
        prepare=_many_templates,
        provoke=_migrate_templates,
        seconds=20,
        flags=[_MIGRATOR],
        server_flags=[_MIGRATOR, "--runtime-config=storagemigration.k8s.io/v1alpha1=true"],
    ),
]
