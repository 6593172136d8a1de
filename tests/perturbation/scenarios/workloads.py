from batch_objects import ago, cronjob, finished, indexed, job
from pyinformer.api.apps.v1 import DaemonSet, Deployment, ReplicaSet, StatefulSet
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import Pod, ReplicationController
from sets import daemon_set, retention, stateful_set
from tests.perturbation.scenarios.scenario import (
    PLACED,
    Scenario,
    create,
    delete,
    edit,
    kubelets,
    report,
    step,
)
from workloads import bare_pod, deployment, template, workload


def roll(kind, image, **spec):
    return edit(kind, "web", spec={"template": template(image=image), **spec})


def replicas(name, kind):
    steps = [
        step(
            "adopt",
            create(bare_pod("stray", nodeName="node-1")),
            create(workload(kind, 3, template=PLACED)),
        ),
        step("release", edit(Pod, "stray", metadata={"labels": {"app": "other"}})),
        step("shrink", edit(kind, "web", spec={"replicas": 1})),
    ]
    return Scenario(name, steps, beside=kubelets)


async def finish_the_run(client, namespace):
    (run,) = await client.list(Job, namespace=namespace)
    await report(Job, run.name, **finished("Complete", ago(0)))(client, namespace)


async def end_the_job(client, namespace):
    await report(Job, "work", **finished("Complete", ago(60)))(client, namespace)


SCENARIOS = [
    replicas("replicaset", ReplicaSet),
    replicas("replicationcontroller", ReplicationController),
    Scenario(
        "deployment",
        [
            step("create", create(deployment(2, template=PLACED))),
            step("roll", roll(Deployment, "app:2")),
            step("roll_back", roll(Deployment, "app:1", revisionHistoryLimit=0)),
        ],
        others=("garbagecollector", "replicaset"),
        beside=kubelets,
    ),
    Scenario(
        "daemonset",
        [
            step("create", create(daemon_set(template=PLACED))),
            step("roll", roll(DaemonSet, "app:2", revisionHistoryLimit=0)),
        ],
        beside=kubelets,
    ),
    Scenario(
        "statefulset",
        [
            step(
                "create", create(stateful_set(2, claims=["data"], **retention("Retain", "Retain")))
            ),
            step("roll", roll(StatefulSet, "app:2", **retention("Delete", "Delete"))),
            step("shrink", edit(StatefulSet, "web", spec={"replicas": 1})),
        ],
        others=("garbagecollector", "pvc-protection"),
        beside=kubelets,
    ),
    Scenario(
        "job",
        [
            step("succeed", create(job("done", "succeeds", template=PLACED, completions=2))),
            step("fail", create(job("failed", "fails", template=PLACED, backoffLimit=0))),
        ],
        beside=kubelets,
    ),
    Scenario(
        "indexed-job",
        [
            step("create", create(indexed(2, template=PLACED))),
            step("suspend", edit(Job, "work", spec={"suspend": True})),
            step("resume", edit(Job, "work", spec={"suspend": False})),
            step("delete", delete(Job, "work")),
        ],
        controllers=("job",),
        beside=kubelets,
    ),
    Scenario(
        "cronjob",
        [
            step(
                "miss_a_run",
                create(cronjob("0 0 1 1 *", successfulJobsHistoryLimit=0, suspend=True)),
                report(CronJob, "tick", lastScheduleTime=ago(400 * 86400)),
                edit(CronJob, "tick", spec={"suspend": False}),
            ),
            finish_the_run,
        ],
    ),
    Scenario(
        "ttl-after-finished",
        [step("create", create(job(ttlSecondsAfterFinished=30))), end_the_job],
    ),
]
