"""Workloads with the largest and oddest specs that the server accepts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from benchmarks.rough.case import (
    Case,
    Scene,
    Step,
    deployment_gets_its_pod,
    pod_template,
    unique_name,
)
from pyinformer.api import Resource
from pyinformer.api.apps.v1 import DaemonSet, Deployment, ReplicaSet, StatefulSet
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import Node, Pod, ResourceQuota
from pyinformer.client import AlreadyExists

Spec = dict[str, Any]

_BYSTANDERS_NODE = "bystander"
_MAX_INT32 = 2**31 - 1
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def _selecting(name: str, **pod_spec: Any) -> Spec:
    return {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, **pod_spec)}


def _job(name: str, **pod_spec: Any) -> Spec:
    return {"template": pod_template(name, restartPolicy="Never", **pod_spec)}


def _containers(count: int) -> list[Spec]:
    return [{"name": f"c{number}", "image": "a"} for number in range(count)]


def _claim_templates(count: int) -> list[Spec]:
    return [{"metadata": {"name": f"v{number}"}, "spec": _CLAIM} for number in range(count)]


def _gets_its_pod(kind: type[Resource], spec: Callable[[str], Spec]) -> Step:
    async def bystander(scene: Scene) -> None:
        name = unique_name()
        await scene.create(kind, name, spec=spec(name))
        await scene.until(
            lambda: scene.client.list(Pod, namespace=scene.namespace, selector={"app": name})
        )

    return bystander


async def _forbid_pods_and_claims(scene: Scene) -> None:
    zero = {"pods": "0", "persistentvolumeclaims": "0"}
    await scene.create(
        ResourceQuota, "zero", spec={"hard": zero}, status={"hard": zero, "used": zero}
    )


async def _many_claim_templates(scene: Scene) -> None:
    await _forbid_pods_and_claims(scene)
    spec = {
        "replicas": 500,
        "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": _claim_templates(scene.sized(500)),
    }
    await scene.create(StatefulSet, "db", spec=_selecting("db") | spec)


async def _many_containers(scene: Scene) -> None:
    await _forbid_pods_and_claims(scene)
    spec = {"completionMode": "Indexed", "completions": 500, "parallelism": 500}
    await scene.create(
        Job, "work", spec=_job("work", containers=_containers(scene.sized(6000))) | spec
    )


async def _add_nodes(scene: Scene) -> None:
    with suppress(AlreadyExists):  # Cases may share a cluster.
        await scene.create(Node, _BYSTANDERS_NODE)
    names = (f"{scene.namespace}-{number}" for number in range(scene.sized(1000)))
    await scene.each(
        scene.create(Node, name, metadata={"labels": {"host": name}}) for name in names
    )


def _daemon(name: str, **pod_spec: Any) -> Spec:
    return _selecting(name, tolerations=[{"operator": "Exists"}], **pod_spec)


def _any_of(terms: list[list[Spec]]) -> Spec:
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


async def _many_terms(scene: Scene) -> None:
    await _add_nodes(scene)
    terms = [
        [{"key": "host", "operator": "In", "values": [str(n)]}] for n in range(scene.sized(15_000))
    ]
    await scene.create(DaemonSet, "agent", spec=_daemon("agent", affinity=_any_of(terms)))


async def _many_daemon_sets(scene: Scene) -> None:
    await _add_nodes(scene)
    for number in range(scene.sized(30)):
        spec = _daemon(f"d{number}", nodeSelector={"host": f"{scene.namespace}-{number}"})
        await scene.create(DaemonSet, f"d{number}", spec=spec)


async def _change_labels(scene: Scene) -> None:
    for number in range(scene.sized(1000)):
        patch = {"metadata": {"labels": {"irrelevant": "yes"}}}
        await scene.client.patch(Node, f"{scene.namespace}-{number}", patch)


async def _odd_workloads(scene: Scene) -> None:
    await _forbid_pods_and_claims(scene)
    sized, create = scene.sized, scene.create
    containers = _containers(sized(4000))
    longest = {"minReadySeconds": _MAX_INT32 - 1, "progressDeadlineSeconds": _MAX_INT32}
    huge = _selecting("huge", containers=containers) | {"replicas": _MAX_INT32}
    await create(Deployment, "huge", spec=huge | longest)
    await create(StatefulSet, "huge", spec=_selecting("sts", containers=containers))
    claims = {"volumeClaimTemplates": _claim_templates(sized(5000))}
    await create(StatefulSet, "claims", spec=_selecting("claims") | claims)
    tolerations = [{"key": f"k{n}", "operator": "Exists"} for n in range(sized(20_000))]
    await create(DaemonSet, "tolerant", spec=_selecting("ds", tolerations=tolerations))
    labels = {f"k{number}": "" for number in range(sized(15_000))}
    template = pod_template("") | {"metadata": {"labels": labels}}
    await create(
        ReplicaSet, "labels", spec={"selector": {"matchLabels": labels}, "template": template}
    )
    endless = {
        "activeDeadlineSeconds": 2**63 - 1,
        "completions": _MAX_INT32,
        "parallelism": _MAX_INT32,
    }
    await create(Job, "endless", spec=_job("endless") | endless)
    job = {"jobTemplate": {"spec": _job("cron")}}
    await create(CronJob, "list", spec=job | {"schedule": "0," * sized(500_000) + "0 0 1 1 *"})
    await create(CronJob, "every", spec=job | {"schedule": "@every " + "1s" * sized(500_000)})
    for year in "0000", "0002", "9999":
        status = {"lastScheduleTime": f"{year}-12-31T23:59:59Z"}
        await create(CronJob, f"y{year}", spec=job | {"schedule": "0 0 29 2 *"}, status=status)


async def _orphans_among_owners(scene: Scene) -> None:
    names = [f"o{number}" for number in range(scene.sized(1500))]
    await scene.each(scene.create(Pod, name, **pod_template(f"not-{name}")) for name in names)
    # A set that has its status already needs no write, so only the matching is measured.
    status = {"observedGeneration": 1, "replicas": 0}
    await scene.each(
        scene.create(ReplicaSet, name, spec=_selecting(name) | {"replicas": 0}, status=status)
        for name in names
    )


async def _orphans_and_odd_workloads(scene: Scene) -> None:
    await _orphans_among_owners(scene)
    await _odd_workloads(scene)


_stateful_set_gets_its_pod = _gets_its_pod(StatefulSet, _selecting)
_daemon_set_gets_its_pod = _gets_its_pod(
    DaemonSet, lambda name: _daemon(name, nodeName=_BYSTANDERS_NODE)
)
_job_gets_its_pod = _gets_its_pod(Job, _job)


async def _workloads_get_their_pods(scene: Scene) -> None:
    bystanders = deployment_gets_its_pod, _stateful_set_gets_its_pod, _job_gets_its_pod
    await scene.each(bystander(scene) for bystander in bystanders)


CASES = [
    Case(
        "StatefulSet with 500 claim templates",
        prepare=_many_claim_templates,
        bystander=_stateful_set_gets_its_pod,
    ),
    Case(
        "Indexed Job with 6,000 containers", prepare=_many_containers, bystander=_job_gets_its_pod
    ),
    Case("DaemonSet with 15,000 terms", prepare=_many_terms, bystander=_daemon_set_gets_its_pod),
    Case(
        "node labels change under 30 DaemonSets",
        prepare=_many_daemon_sets,
        provoke=_change_labels,
        bystander=_daemon_set_gets_its_pod,
    ),
    Case(
        "odd workloads among orphans",
        prepare=_orphans_and_odd_workloads,
        bystander=_workloads_get_their_pods,
    ),
]
