"""Workloads in flight pass from the Go binary to kcm and back, and nothing is disturbed.

Each hand-over goes through the Lease. Both managers run here, whatever `--manager` says.
"""

import asyncio
import itertools
import uuid
from contextlib import suppress
from dataclasses import dataclass

import pytest

from batch_objects import INDEX, indexed, job
from job_driver import JobRun
from kcm_controllers.common.pods import is_ready
from kcm_controllers.workloads.history.data import serialised
from kcm_controllers.workloads.history.revisions import patch_of
from manager_under_test import Managers
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, ReplicaSet, StatefulSet
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Namespace, Pod, ServiceAccount
from pyinformer.client import AlreadyExists
from releases import is_before
from sandbox import Sandbox, becomes
from sets import AWKWARD, NODES, REVISION, daemon_set, has_status, orphan, set_image, stateful_set
from waiting import eventually
from workloads import bare_pod, deployment, image_of, rolling, with_metadata

CONTROLLERS = ["deployment", "replicaset", "daemonset", "statefulset", "job"]
LEASE = "kube-controller-manager"
ELECTION = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=300s",
    "--leader-elect-renew-deadline=200s",
    "--leader-elect-retry-period=500ms",
]


@pytest.fixture
def _manager_stays_sound():
    """In place of the fixture that would start a manager."""


class Succession:
    """A leader and a standby. A turn ends with SIGKILL, so nothing is finished off or released."""

    def __init__(self, client, *slots):
        self._client = client
        self._slots = itertools.cycle(slots)
        self._running = []

    async def start(self, implementation):
        slot = next(self._slots)
        await slot.stop()
        self._running.append(await slot.switch_to(implementation, CONTROLLERS, ELECTION))
        await eventually(self._holder, timeout=60)

    async def kill_leader(self):
        assert self._running[0].take_problems() == []
        await self._running.pop(0).process.stop()

    async def let_the_lease_run_out(self):
        """The standby has waited so far. The Lease is cut short, to spare five minutes."""
        patch = {"spec": {"leaseDurationSeconds": 1}}
        lease = await self._client.patch(Lease, LEASE, patch, namespace="kube-system")
        transitions = lease.spec.lease_transitions or 0

        async def has_passed():
            return await self._holder() != lease.spec.holder_identity

        await eventually(has_passed, timeout=60)
        taken = await self._client.get(Lease, LEASE, namespace="kube-system")
        assert taken.spec.lease_transitions == transitions + 1

    async def _holder(self):
        leases = await self._client.list(Lease, namespace="kube-system")
        return next((each.spec.holder_identity for each in leases if each.name == LEASE), None)


@pytest.fixture
async def succession(client, plane, managers, audit_directory):
    standby = Managers(plane, audit_directory, name="standby")
    yield Succession(client, managers, standby)
    await standby.stop()
    await managers.stop()
    await client.delete_collection(
        Lease, namespace="kube-system", field_selector={"metadata.name": LEASE}
    )


@pytest.fixture
async def sandbox(client, plane, behave):
    made = []

    async def sandbox():
        name = f"handover-{uuid.uuid4().hex[:10]}"
        await client.create(Namespace(metadata={"name": name}))
        made.append(Sandbox(client, name, plane, behave))
        with suppress(AlreadyExists):  # An earlier file's manager may still be running.
            await made[-1].create(ServiceAccount(metadata={"name": "default"}))
        return made[-1]

    yield sandbox
    for ns in made:
        await client.delete_collection(DaemonSet, namespace=ns.name)


async def versions(ns, *kinds):
    return {obj.uid: obj.resource_version for kind in kinds for obj in await ns.list(kind)}


async def is_seen(ns, owner):
    """Make the manager in charge reconcile it twice, so that one reconcile has wholly passed."""
    for limit in 20, 21:
        await ns.patch(owner, spec={"revisionHistoryLimit": limit})
        await has_status(ns, owner)


@dataclass
class HeldRollout:
    """Three pods on their way to another image, of which the first does not get ready."""

    ns: Sandbox
    manifest: object

    async def under_go(self):
        self.owner = await self.ns.create(self.manifest)
        self.history = ControllerRevision if self._is_a_set else ReplicaSet
        await self._runs({"app:1": 3})
        (self.by_go,) = await self.ns.list(self.history)
        await self._hold("app:2", beside="app:1")

    async def under_kcm(self):
        await self._is_undisturbed()
        await self._release("app:2")
        await self._undo_to(self.by_go, "app:1")
        before = await versions(self.ns, self.history)
        await self._hold("app:3", beside="app:1")
        (self.by_kcm,) = (r for r in await self.ns.list(self.history) if r.uid not in before)

    async def under_go_again(self):
        await self._is_undisturbed()
        await self._release("app:3")
        await self._undo_to(self.by_go, "app:1")
        await self._undo_to(self.by_kcm, "app:3")

    @property
    def _is_a_set(self):
        return isinstance(self.manifest, DaemonSet | StatefulSet)

    async def _runs(self, ready, unready=()):
        async def read():
            return sorted((image_of(pod), is_ready(pod)) for pod in await self.ns.list(Pod))

        pods = [(image, True) for image, count in ready.items() for _ in range(count)]
        await becomes(read, sorted([*pods, *((image, False) for image in unready)]))
        count = "numberAvailable" if isinstance(self.owner, DaemonSet) else "availableReplicas"
        await has_status(self.ns, self.owner, **{count: len(pods)})

    async def _hold(self, image, beside):
        self.ns.behave(image=image, ready_after=None)
        await set_image(self.ns, self.owner, image)
        await self._runs({beside: 2}, unready=[image])

        async def phases():
            return {pod.status.phase for pod in await self.ns.list(Pod)}

        # A pod is unready from its creation, when the scheduler and kubelet have yet to write it.
        await becomes(phases, {"Running"})
        await is_seen(self.ns, self.owner)
        self.left = await self._state()

    async def _state(self):
        status = (await self.ns.get(self.owner)).status.to_dict()
        del status["observedGeneration"]
        history = {
            each.uid: (each.metadata.generation, number_of(each), each.metadata.annotations)
            for each in await self.ns.list(self.history)
        }
        return await versions(self.ns, Pod), history, status

    async def _is_undisturbed(self):
        await is_seen(self.ns, self.owner)
        assert await self._state() == self.left

    async def _release(self, image):
        """The rollout goes on from where the other manager left it."""
        (first,) = (pod for pod in await self.ns.list(Pod) if image_of(pod) == image)
        self.ns.behave(image=image)
        await self._runs({image: 3})
        assert first.uid in await versions(self.ns, Pod)
        assert (await versions(self.ns, self.history)).keys() == self.left[1].keys()

    async def _undo_to(self, revision, image):
        before = {each.uid: number_of(each) for each in await self.ns.list(self.history)}
        target = f"{self.owner.resource_type.plural}/{self.owner.name}"
        await self.ns.kubectl("rollout", "undo", target, f"--to-revision={before[revision.uid]}")
        await self._runs({image: 3})
        after = {each.uid: number_of(each) for each in await self.ns.list(self.history)}
        assert after == before | {revision.uid: max(before.values()) + 1}


def number_of(revision):
    if isinstance(revision, ControllerRevision):
        return revision.revision
    return int(revision.metadata.annotations["deployment.kubernetes.io/revision"])


@dataclass
class OlderRevision:
    """A set with a pod and a revision as 1.33 left them. kcm is the first of 1.34 to see it."""

    ns: Sandbox
    manifest: object
    owner: object = None

    async def under_go(self):
        ns = self.ns
        manifest = with_metadata(self.manifest, namespace=ns.name)
        served = await ns.client.create(manifest, dry_run=True)
        patch = patch_of(served)
        patch["spec"]["template"]["metadata"]["creationTimestamp"] = None
        self.old = await ns.client.create(orphan(served, serialised(patch)))
        name = "old" if isinstance(served, DaemonSet) else self.old.name
        labels = {REVISION: name, "pod-template-generation": "1"}
        pod = bare_pod("web-0", nodeName=NODES[0])
        self.pod = await ns.create(with_metadata(pod, labels=labels))

    async def between(self):
        self.owner = self.owner or await self.ns.create(self.manifest)

    async def under_kcm(self):
        assert await self._revisions_once_seen() == {self.old.uid}

    async def under_go_again(self):
        if is_before("1.34.2") and not isinstance(self.owner, DaemonSet):
            return  # The Go binary of those releases replaces the pod of such a StatefulSet.
        revisions = await self._revisions_once_seen()
        # The Go binary compares a DaemonSet's revisions byte by byte, and so adds one.
        assert self.old.uid in revisions
        assert len(revisions) == 1 + isinstance(self.owner, DaemonSet)

    async def _revisions_once_seen(self):
        await is_seen(self.ns, self.owner)
        assert [pod.uid for pod in await self.ns.children(self.owner)] == [self.pod.uid]
        assert len(await self.ns.list(Pod)) == 1
        return {each.uid for each in await self.ns.children(self.owner, ControllerRevision)}


@dataclass
class CountedJob:
    """Ten completions, four at a time. Each manager inherits pods at every stage of counting."""

    ns: Sandbox
    manifest: object
    succeeded: int = 0
    failed: int = 0

    async def under_go(self):
        self.run = await JobRun.of(self.ns, self.manifest)
        await self._end(0)
        await self._is_exact()

    async def between(self):
        """No manager runs. The stages are those that its three writes can be cut short at."""
        unlisted, listed, released = await self._end(0, 0, 1)
        status = {"uncountedTerminatedPods": {"failed": [released.uid]}}
        if self._is_indexed:  # Such a Job's successes are recorded by index, in one write.
            pods = (p for p in await self.run.pods() if p.status.phase == "Succeeded")
            done = sorted(int(p.metadata.annotations[INDEX]) for p in pods if p.uid != unlisted.uid)
            status |= {"completedIndexes": ",".join(map(str, done)), "succeeded": len(done)}
        else:
            status["uncountedTerminatedPods"]["succeeded"] = [listed.uid]
        await self.ns.patch(self.run.obj, status=status)
        await self.ns.patch(released, metadata={"finalizers": []})
        assert {unlisted.name, listed.name} <= await self.run.tracked()

    async def under_kcm(self):
        await self._is_exact()
        await self._end(0, 1)
        await self._is_exact()

    async def under_go_again(self):
        await self._is_exact()
        await self._end(0, 0, 0, 0)
        indexes = {"completedIndexes": "0-9"} if self._is_indexed else {}
        await self.run.completes(succeeded=10, failed=3, **indexes)
        assert len(await self.run.pods()) == 13

    @property
    def _is_indexed(self):
        return self.manifest.spec.completion_mode == "Indexed"

    async def _end(self, *codes):
        running = await self.run.running(4)
        pods, self.survivors = running[: len(codes)], {pod.uid for pod in running[len(codes) :]}
        for pod, code in zip(pods, codes, strict=True):
            await self.run.end(pod, code)
        self.succeeded += codes.count(0)
        self.failed += codes.count(1)
        return pods

    async def _is_exact(self):
        async def counts():
            found = await self.run.counts()
            found.pop("completedIndexes", None)
            return found

        failed = {"failed": self.failed} if self.failed else {}
        await becomes(counts, {"active": 4, "ready": 4, "succeeded": self.succeeded, **failed})
        running = await self.run.running(4)
        assert self.survivors <= {pod.uid for pod in running}
        assert await self.run.tracked() == {pod.name for pod in running}
        assert len(await self.run.pods()) == 4 + self.succeeded + self.failed


async def test_workloads_in_flight_pass_to_kcm_and_back(succession, sandbox):
    awkward = {"template": AWKWARD}
    pinned = {"spec": {"template": {"spec": {"nodeName": NODES[0]}}}}
    cases = [
        case(await sandbox(), manifest)
        for case, manifest in [
            (HeldRollout, deployment(3, strategy=rolling(0, 1), **awkward)),
            (HeldRollout, stateful_set(3, claims=["data"]).merge({"spec": awkward})),
            (HeldRollout, daemon_set(**awkward)),
            (OlderRevision, stateful_set(1, **awkward).merge(pinned)),
            (OlderRevision, daemon_set(**awkward).merge(pinned)),
            (CountedJob, job(completions=10, parallelism=4, **awkward)),
            (CountedJob, indexed(10, parallelism=4)),
        ]
    ]

    async def all_cases(stage):
        async with asyncio.TaskGroup() as group:
            for case in cases:
                if hasattr(case, stage):
                    group.create_task(getattr(case, stage)())

    await succession.start("go")
    await succession.start("kcm")
    await all_cases("under_go")

    await succession.kill_leader()
    await all_cases("between")
    await succession.let_the_lease_run_out()
    await succession.start("go")
    await all_cases("under_kcm")

    await succession.kill_leader()
    await all_cases("between")
    await succession.let_the_lease_run_out()
    await all_cases("under_go_again")
    await succession.kill_leader()
