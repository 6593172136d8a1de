"""Deployments, Jobs and StatefulSets whose containers really run."""

from pyinformer.api import find_condition
from pyinformer.api.apps.v1 import Deployment, StatefulSet
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.testing import eventually
from real_workloads import (
    UNTIL_SIGTERM,
    WAIT,
    Traffic,
    await_rollout,
    container,
    expose,
    local_volumes,
    web,
)
from workloads import workload


async def test_a_rolling_update_loses_no_request(cluster, client, namespace):
    await client.create(web(namespace, 3))
    await_rollout(cluster, namespace)

    async def only_new_pods_are_left():
        pods = await client.list(Pod, namespace=namespace)
        assert [pod.spec.containers[0].env[0].value for pod in pods] == ["2"] * 3

    with Traffic(await expose(client, namespace)) as traffic:
        update = {"spec": web(namespace, 3, version="2").to_dict()["spec"]}
        await client.patch(Deployment, "web", update, namespace=namespace)
        await_rollout(cluster, namespace)
        await eventually(only_new_pods_are_left, WAIT)
    assert traffic.responses.keys() == {"1", "2"}


def job(namespace, name, script, pod=(), **spec):
    pod = {"restartPolicy": "Never", "containers": [container(script)], **dict(pod)}
    metadata = {"name": name, "namespace": namespace}
    return Job.from_dict({"metadata": metadata, "spec": {"template": {"spec": pod}, **spec}})


async def finished(client, job):
    """Returns the reason why the Job ended, its status and its pods."""

    async def outcome():
        status = (await client.get(Job, job.name, namespace=job.namespace)).status
        for type in "Complete", "Failed":
            if condition := find_condition(status.conditions, type):
                return condition.reason, status
        return None

    reason, status = await eventually(outcome, WAIT)
    return reason, status, await client.list(Pod, namespace=job.namespace, selector=pods_of(job))


def pods_of(job):
    return f"batch.kubernetes.io/job-name={job.name}"


def exit_codes(pods):
    return sorted(pod.status.container_statuses[0].state.terminated.exit_code for pod in pods)


async def test_jobs_follow_their_exit_codes(client, namespace):
    fatal = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    indexed = {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    jobs = [
        job(namespace, "retried", "exit 3", backoffLimit=1, podFailurePolicy={"rules": [fatal]}),
        job(namespace, "fatal", "exit 42", podFailurePolicy={"rules": [fatal]}),
        job(namespace, "mixed", "exit $JOB_COMPLETION_INDEX", backoffLimitPerIndex=0, **indexed),
    ]
    for each in jobs:
        await client.create(each)

    reason, status, pods = await finished(client, jobs[0])
    assert (reason, status.failed, exit_codes(pods)) == ("BackoffLimitExceeded", 2, [3, 3])
    reason, status, pods = await finished(client, jobs[1])
    assert (reason, status.failed, exit_codes(pods)) == ("PodFailurePolicy", 1, [42])
    reason, status, pods = await finished(client, jobs[2])
    assert (reason, exit_codes(pods)) == ("FailedIndexes", [0, 1, 2])
    assert (status.completed_indexes, status.failed_indexes) == ("0", "1,2")


async def test_a_job_completes_though_its_sidecar_is_stopped_with_an_error(client, namespace):
    serve = "trap 'exit 7' TERM; httpd -p 8080 -h /etc; sleep 9999999 & wait"
    started = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": WAIT}
    sidecar = container(serve, "sidecar", restartPolicy="Always", startupProbe=started)
    script = "wget -q -O- http://127.0.0.1:8080/hosts"
    made = await client.create(job(namespace, "calls", script, {"initContainers": [sidecar]}))

    reason, status, (pod,) = await finished(client, made)
    assert (reason, status.succeeded, status.failed) == ("CompletionsReached", 1, 0)
    assert pod.status.init_container_statuses[0].state.terminated.exit_code == 7


async def test_a_job_waits_for_a_deleted_pod_to_end(cluster, client, namespace):
    """After SIGTERM its pods go on until they find a file, or their grace period is over."""
    script = "trap 'until [ -e /tmp/done ]; do sleep 0.2; done; exit 5' TERM; sleep 9999 & wait"
    killed = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
    made = await client.create(job(namespace, "slow", script, podFailurePolicy={"rules": [killed]}))

    async def has_counts(**wanted):
        status = (await client.get(Job, "slow", namespace=namespace)).status
        assert {name: getattr(status, name) for name in wanted} == wanted
        return True

    def kubectl(*arguments):
        return cluster.kubectl(f"--namespace={namespace}", *arguments)

    await eventually(lambda: has_counts(ready=1), WAIT)
    (first,) = await client.list(Pod, namespace=namespace)
    kubectl("delete", "pod", first.name, "--grace-period=3600", "--wait=false")
    await eventually(lambda: has_counts(active=0, terminating=1, failed=0), WAIT)
    assert [pod.name for pod in await client.list(Pod, namespace=namespace)] == [first.name]
    kubectl("exec", first.name, "--", "sh", "-c", "(sleep 1; touch /tmp/done) >/dev/null 2>&1 &")
    await eventually(lambda: has_counts(ready=1, terminating=0, failed=1), WAIT)

    kubectl("delete", "pods", "--all", "--grace-period=2", "--wait=false")
    reason, status, _ = await finished(client, made)
    assert (reason, status.failed) == ("PodFailurePolicy", 2)


async def test_a_stateful_set_keeps_its_data(cluster, client, namespace):
    claim = {
        "storageClassName": await local_volumes(client, cluster.nodes),
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    diarist = container(
        f"echo $HOSTNAME >>/data/starts; touch /tmp/ready; {UNTIL_SIGTERM}",
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
        readinessProbe={"exec": {"command": ["ls", "/tmp/ready"]}, "periodSeconds": 1},
    )
    made = workload(
        StatefulSet,
        2,
        "store",
        template={"spec": {"containers": [diarist]}},
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
    )
    await client.create(made.merge({"metadata": {"namespace": namespace}}))

    def kubectl(*arguments):
        return cluster.kubectl(f"--namespace={namespace}", *arguments)

    def starts():
        await_rollout(cluster, namespace, "statefulset/store")
        return [kubectl("exec", f"store-{i}", "--", "cat", "/data/starts").split() for i in (0, 1)]

    assert starts() == [["store-0"], ["store-1"]]
    kubectl("rollout", "restart", "statefulset/store")
    assert starts() == [["store-0"] * 2, ["store-1"] * 2]
    kubectl("scale", "statefulset/store", "--replicas=1")
    kubectl("wait", "--for=delete", "pod/store-1", f"--timeout={WAIT}s")
    claims = await client.list(PersistentVolumeClaim, namespace=namespace)
    assert [claim.status.phase for claim in claims] == ["Bound"] * 2
    kubectl("scale", "statefulset/store", "--replicas=2")
    assert starts() == [["store-0"] * 2, ["store-1"] * 3]
