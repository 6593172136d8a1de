"""Deployments."""

from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import Pod
from rollout_driver import REVISION, Rollout
from sets import moments
from tests.parity.conformance import steps
from tests.parity.conformance.steps import AGNHOST, HTTPD, PAUSE, running, update, workload
from workloads import image_of, rolling


async def _deployed(ns, *arguments, **spec):
    rollout = Rollout(ns, await ns.create(workload(Deployment, *arguments, **spec)))
    await rollout.completes()
    return rollout


async def _replica_set_to_adopt(ns, name, pod_name):
    await steps.started(ns, workload(ReplicaSet, name, 1, {"name": pod_name, "pod": "httpd"}))


async def recreate_never_runs_old_and_new_pods_together(ns):
    labels, strategy = {"name": "sample-pod-3"}, {"type": "Recreate"}
    rollout = await _deployed(ns, "test-recreate-deployment", 1, labels, AGNHOST, strategy=strategy)
    assert await rollout.revisions() == {AGNHOST: "1"}
    async with ns.recording(Pod) as history:
        await update(ns, rollout.obj, running(HTTPD))
        await rollout.completes()
    assert max(map(len, moments(history))) == 1
    assert await rollout.sizes() == {AGNHOST: 0, HTTPD: 1}


async def a_history_limit_of_zero_removes_an_adopted_replica_set(ns):
    await _replica_set_to_adopt(ns, "test-cleanup-controller", "cleanup-pod")
    async with ns.recording(Pod) as history:
        labels = {"name": "cleanup-pod"}
        rollout = await _deployed(
            ns, "test-cleanup-deployment", 1, labels, AGNHOST, revisionHistoryLimit=0
        )
        await rollout.reaches({AGNHOST: 1})
    assert [image_of(pod) for change, pod in history if change == "ADDED"] == [HTTPD, AGNHOST]


@steps.mostly_waits
async def a_stuck_rollout_is_rolled_over(ns):
    missing = "gcr.io/google_samples/gb-redisslave:nonexistent"
    ns.behave(image=missing, start_after=None)
    await _replica_set_to_adopt(ns, "test-rollover-controller", "rollover-pod")
    spec = {"strategy": rolling(1, 0), "minReadySeconds": 10}
    manifest = workload(Deployment, "test-rollover-deployment", 1, {"name": "rollover-pod"}, **spec)
    stuck = {"containers": [{"name": "redis-slave", "image": missing}]}
    rollout = Rollout(ns, await ns.create(manifest.merge({"spec": {"template": {"spec": stuck}}})))
    await rollout.reaches({HTTPD: 1, missing: 1})
    assert (await rollout.revisions())[missing] == "1"

    async with ns.recording(Deployment) as history:
        await update(ns, rollout.obj, running(AGNHOST))
        await rollout.completes()
    assert min(each.status.available_replicas for _, each in history) == 1
    assert (await rollout.annotations())[REVISION] == "2"
    await rollout.reaches({HTTPD: 0, missing: 0, AGNHOST: 1})


async def scaling_in_mid_rollout_is_proportional(ns):
    missing, labels = "webserver:404", {"name": "httpd"}
    ns.behave(image=missing, start_after=None)
    rollout = await _deployed(ns, "webserver-deployment", 10, labels, strategy=rolling(3, 2))
    await update(ns, rollout.obj, running(missing))
    await rollout.reaches({HTTPD: 8, missing: 5})
    await update(ns, rollout.obj, {"spec": {"replicas": 30}})
    await rollout.reaches({HTTPD: 20, missing: 13})


async def the_scale_subresource_is_followed(ns):
    rollout = await _deployed(ns, "test-new-deployment", 1, {"name": "httpd"})
    await steps.follows_its_scale(ns, rollout.obj)


async def lifecycle(ns):
    name, labels = "test-deployment", {"test-deployment-static": "true"}

    def manifest(image, **more_labels):
        pod_spec = {"containers": [{"name": name, "image": image}]}
        template = {"spec": {**pod_spec, "terminationGracePeriodSeconds": 1}}
        made = workload(Deployment, name, 2, labels, template=template)
        return made.merge({"metadata": {"namespace": ns.name, "labels": more_labels}})

    web = await steps.started(ns, manifest(AGNHOST))
    rollout = Rollout(ns, web)
    pod_spec = {"terminationGracePeriodSeconds": 2, "containers": [{"name": name, "image": PAUSE}]}
    spec = {"replicas": 1, "template": {"spec": pod_spec}}
    await steps.strategic_patch(ns, web, {"metadata": {"labels": {name: "patched"}}, "spec": spec})
    await rollout.completes()
    await rollout.reaches({AGNHOST: 0, PAUSE: 1})

    # This PUT has no version, and takes the controller's annotation away.
    await ns.client.replace(manifest(HTTPD, **{name: "updated"}))
    await rollout.completes()
    assert await rollout.revisions() == {AGNHOST: "1", PAUSE: "2", HTTPD: "3"}

    none_ready = {"readyReplicas": 0, "availableReplicas": 0}
    patch = {"metadata": {"labels": {name: "patched-status"}}, "status": none_ready}
    await steps.strategic_patch(ns, web, patch, "status")
    assert (await rollout.completes()).metadata.labels[name] == "updated"
    await steps.goes_with_its_collection(ns, web, grace_period_seconds=1)


async def foreign_conditions_are_kept(ns):
    rollout = await _deployed(ns, "test-deployment-abcde", 1, {"name": "httpd", "e2e": "testing"})
    updated, patched = await steps.foreign_conditions(ns, rollout.obj)
    assert updated == {"StatusUpdate", "Available", "Progressing"}
    assert patched >= {"StatusPatched", "Available"}
