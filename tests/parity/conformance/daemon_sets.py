"""DaemonSets and their ControllerRevisions."""

from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet
from pyinformer.api.core.v1 import Node, Pod
from sandbox import becomes
from sets import NODES, REVISION, images, moments, pod_uids, revisions, rolls_out
from tests.parity.conformance import steps
from tests.parity.conformance.steps import AGNHOST, HTTPD, running, update, workload
from waiting import eventually
from workloads import image_of


def _manifest(name="daemon-set", **spec):
    ports = [{"containerPort": 9376}]
    return workload(DaemonSet, name, None, {"daemonset-name": name}, HTTPD, ports, **spec)


async def _everywhere(ns, name="daemon-set"):
    owner = await ns.create(_manifest(name))
    await rolls_out(ns, owner)
    return owner


async def _runs_on(ns, owner, nodes):
    async def read():
        pods = await ns.children(owner)
        return sorted((pod.spec.node_name, pod.status.phase) for pod in pods)

    await becomes(read, [(node, "Running") for node in nodes])
    await rolls_out(ns, owner, len(nodes))


async def a_deleted_pod_comes_back(ns):
    owner = await _everywhere(ns)
    lost, *_ = await ns.children(owner)
    await ns.delete(lost)
    await _runs_on(ns, owner, NODES)
    await ns.delete(owner)
    await steps.none_left(ns, Pod, ControllerRevision)


async def a_failed_pod_is_replaced(ns):
    owner = await _everywhere(ns)
    failed, *_ = await ns.children(owner)
    await update(ns, failed, {"status": {"phase": "Failed"}}, "status")
    await steps.is_gone(ns, failed)
    await _runs_on(ns, owner, NODES)


async def pods_follow_the_labels_of_nodes(ns):
    def selecting(color):
        return {"template": {"spec": {"nodeSelector": {"daemonset-color": color}}}}

    async def paint(color):
        await ns.client.patch(Node, NODES[0], {"metadata": {"labels": {"daemonset-color": color}}})

    owner = await ns.create(_manifest(**selecting("blue")))
    await _runs_on(ns, owner, [])
    await paint("blue")
    await _runs_on(ns, owner, NODES[:1])
    await paint("green")
    await _runs_on(ns, owner, [])
    spec = {**selecting("green"), "updateStrategy": {"type": "RollingUpdate"}}
    await steps.strategic_patch(ns, owner, {"spec": spec})
    await _runs_on(ns, owner, NODES[:1])


async def a_rolling_update_takes_one_pod_at_a_time(ns):
    async def is_at(number):
        found = await revisions(ns, owner)
        assert max(found) == len(found) == number
        hashes = {pod.metadata.labels[REVISION] for pod in await ns.children(owner)}
        assert hashes == {found[number].metadata.labels[REVISION]}

    owner = await _everywhere(ns)
    await is_at(1)
    async with ns.recording(Pod) as history:
        await ns.patch(owner, **running(AGNHOST))
        await rolls_out(ns, owner)
    await is_at(2)
    up = [sum(pod.status.phase == "Running" for pod in pods) for pods in moments(history)]
    assert min(up[len(NODES) :]) == len(NODES) - 1


async def a_rollback_leaves_the_old_pods_alone(ns):
    missing = "foo:non-existent"
    ns.behave(image=missing, start_after=None)
    owner = await _everywhere(ns)
    await update(ns, owner, running(missing))

    async def is_under_way():
        return missing in await images(ns, owner)

    await eventually(is_under_way)
    untouched = {pod.uid for pod in await ns.children(owner) if image_of(pod) == HTTPD}
    assert len(untouched) == len(NODES) - 1
    await update(ns, owner, {"spec": {"template": owner.spec.template}})
    await rolls_out(ns, owner)
    assert untouched < await pod_uids(ns, owner)


async def it_goes_with_its_collection(ns):
    await steps.goes_with_its_collection(ns, await _everywhere(ns), grace_period_seconds=1)


async def foreign_conditions_are_kept(ns):
    owner = await _everywhere(ns)
    assert await steps.foreign_conditions(ns, owner) == ({"StatusUpdate"}, {"StatusPatched"})


async def a_revision_s_lifecycle(ns):
    """`test_controller_revisions.py` has the step in which a client puts a copy in its place."""

    async def numbers():
        return sorted(await revisions(ns, owner))

    owner = await _everywhere(ns, "e2e-abcde-daemon-set")
    [first] = await ns.list(ControllerRevision)
    assert first.metadata.labels["daemonset-name"] == owner.name
    await steps.strategic_patch(ns, first, {"metadata": {"labels": {first.name: "patched"}}})
    await update(ns, first, {"metadata": {"labels": {first.name: "updated"}}})
    await ns.patch(owner, spec={"template": {"spec": {"terminationGracePeriodSeconds": 1}}})
    await becomes(numbers, [1, 2])
    selector = {first.name: "updated"}
    await ns.client.delete_collection(ControllerRevision, namespace=ns.name, selector=selector)
    await rolls_out(ns, owner)
    assert await numbers() == [2]
