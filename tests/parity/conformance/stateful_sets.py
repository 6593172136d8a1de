"""StatefulSets."""

from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import Pod
from sandbox import becomes
from sets import REVISION, comings_and_goings, has_status, revisions, rolls_out
from tests.parity.conformance import steps
from tests.parity.conformance.steps import HTTPD, NEW_HTTPD, PAUSE, is_ready, running, update
from waiting import eventually
from workloads import bare_pod, image_of


def _manifest(name, replicas, labels=None, **spec):
    labels = labels or {"foo": "bar", "baz": "blah"}
    return steps.workload(StatefulSet, name, replicas, labels, serviceName="test", **spec)


def _partition(ordinal):
    return {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": ordinal}}}


async def _have_images(ns, owner, *expected):
    """Waits for ready pods with these images, each labelled with its image's revision."""

    async def read():
        by_name = {each.name: each for each in (await revisions(ns, owner)).values()}
        found = []
        for pod in await ns.children(owner):
            template = by_name[pod.metadata.labels[REVISION]].data["spec"]["template"]
            found.append((image_of(pod), template["spec"]["containers"][0]["image"]))
        return found

    await has_status(ns, owner)
    await becomes(read, [(image, image) for image in expected])
    await is_ready(ns, owner, len(expected))


async def _scaled_while_unready(ns, owner, replicas):
    """Fails the probes of the pods that exist, scales, and gives a function that mends them."""
    pods = await ns.pod_names(owner)
    for name in pods:
        ns.behave(name=name, ready_after=None)
    await has_status(ns, owner, readyReplicas=0)
    await update(ns, owner, {"spec": {"replicas": replicas}})
    await has_status(ns, owner)
    return lambda: [ns.behave(name=name) for name in pods]


async def scaling_is_ordered_and_waits_for_unready_pods(ns):
    async with ns.recording(Pod) as history:
        owner = await steps.started(ns, _manifest("ss", 1))
        for before, after in (1, 3), (3, 0):
            mend = await _scaled_while_unready(ns, owner, after)
            await ns.manager_catches_up()
            assert len(await ns.children(owner)) == before
            mend()
            await is_ready(ns, owner, after)
    assert comings_and_goings(history) == ["+ss-0", "+ss-1", "+ss-2", "-ss-2", "-ss-1", "-ss-0"]


async def burst_scaling_waits_for_nothing(ns):
    owner = await steps.started(ns, _manifest("ss", 1, podManagementPolicy="Parallel"))
    for replicas in 3, 0:
        mend = await _scaled_while_unready(ns, owner, replicas)
        await has_status(ns, owner, replicas=replicas)
        mend()
        await is_ready(ns, owner, replicas)


async def an_update_rolls_out_and_back(ns):
    owner = await steps.started(ns, _manifest("ss2", 3))
    original = (await ns.get(owner)).status.update_revision
    for old, new in (HTTPD, NEW_HTTPD), (NEW_HTTPD, HTTPD):
        ns.behave(name="ss2-1", ready_after=None)
        await has_status(ns, owner, readyReplicas=2)
        await update(ns, owner, running(new))
        await has_status(ns, owner, updatedReplicas=0)
        status = (await ns.get(owner)).status
        assert status.current_revision != status.update_revision
        assert [image_of(pod) for pod in await ns.children(owner)] == [old] * 3
        async with ns.recording(Pod) as history:
            ns.behave(name="ss2-1")
            await rolls_out(ns, owner)
        assert comings_and_goings(history) == [f"{s}ss2-{n}" for n in (2, 1, 0) for s in "-+"]
        await has_status(ns, owner, currentRevision=status.update_revision)
    assert status.update_revision == original
    assert len(await revisions(ns, owner)) == 2


async def a_partition_gives_a_canary_and_then_phases(ns):
    owner = await steps.started(ns, _manifest("ss2", 3, **_partition(3)))
    await update(ns, owner, running(NEW_HTTPD))
    await _have_images(ns, owner, HTTPD, HTTPD, HTTPD)
    await update(ns, owner, {"spec": _partition(2)})
    await _have_images(ns, owner, HTTPD, HTTPD, NEW_HTTPD)
    for name in "ss2-0", "ss2-2":
        await ns.delete(bare_pod(name), grace_period_seconds=0)
    await _have_images(ns, owner, HTTPD, HTTPD, NEW_HTTPD)
    await update(ns, owner, {"spec": _partition(1)})
    await _have_images(ns, owner, HTTPD, NEW_HTTPD, NEW_HTTPD)
    await update(ns, owner, {"spec": _partition(0)})
    await _have_images(ns, owner, NEW_HTTPD, NEW_HTTPD, NEW_HTTPD)
    await has_status(ns, owner, currentRevision=(await ns.get(owner)).status.update_revision)


async def a_pod_that_its_node_rejects_is_made_again(ns):
    ports = [{"name": "conflict", "hostPort": 21017, "containerPort": 21017}]
    manifest = _manifest("ss", 1, ports=ports, template={"spec": {"nodeName": "node-3"}})
    ns.behave(name="ss-0", start_after=None, fail_after=0.2)
    async with ns.recording(Pod) as history:
        owner = await ns.create(manifest)
        await eventually(lambda: "-ss-0" in comings_and_goings(history))
        ns.behave(name="ss-0")
        await is_ready(ns, owner, 1)
    assert (await ns.get(bare_pod("ss-0"))).uid != history[0][1].uid


async def the_scale_subresource_is_followed(ns):
    await steps.follows_its_scale(ns, await steps.started(ns, _manifest("ss", 1)))


async def it_is_patched_and_goes_with_its_collection(ns):
    owner = await steps.started(ns, _manifest("test-ss", 1, {"name": "sample-pod", "pod": "httpd"}))
    added = {"containers": [{"name": "test-ss", "image": PAUSE}]}
    spec = {"replicas": 2, "template": {"spec": added}}
    patch = {"metadata": {"labels": {"test-ss": "patched"}}, "spec": spec}
    await steps.strategic_patch(ns, owner, patch)
    await _have_images(ns, owner, PAUSE, PAUSE)
    await steps.goes_with_its_collection(ns, owner, grace_period_seconds=1)


async def foreign_conditions_do_not_stop_it(ns):
    owner = await steps.started(ns, _manifest("ss", 1, {"e2e": "testing"}))
    # The Go binary drops them with its next status, and kcm keeps them. Upstream allows both.
    await steps.foreign_conditions(ns, owner)
    await update(ns, owner, {"spec": {"replicas": 2}})
    await is_ready(ns, owner, 2)
