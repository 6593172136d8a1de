"""The procedure of docs/kcm/switching.md, on a cluster that starts with the Go binary."""

import re
from pathlib import Path

import pytest
import yaml

from pyinformer.api.apps.v1 import ControllerRevision, ReplicaSet
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Pod
from pyinformer.testing import eventually
from real_workloads import WAIT, Traffic, await_rollout, expose, web
from tools.e2e import images
from tools.e2e.cluster import Cluster
from tools.image import recipe

DEPLOY = Path(__file__).parents[2] / "deploy"
MANAGER = "kube-controller-manager"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kcm=False) as cluster:
        cluster.join()
        yield cluster


def manifest_of(cluster):
    return cluster.control_plane.path(f"/etc/kubernetes/manifests/{MANAGER}.yaml")


async def shadow(cluster):
    """Runs a shadow with the live manager's flags, until it has nothing to report."""
    node = cluster.control_plane
    cluster.kubectl("apply", "-f", DEPLOY / "shadow-rbac.yaml")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    token = cluster.kubectl("-n=kube-system", "create", "token", "kcm-shadow").strip()
    config["users"][0]["user"] = {"token": token}
    node.path("shadow.conf").write_text(yaml.safe_dump(config))
    pod = yaml.safe_load(manifest_of(cluster).read_text())
    _, *flags = pod["spec"]["containers"][0]["command"]
    own = "--shadow", "--shadow-patience=4s", "--kubeconfig", node.path("shadow.conf")
    process = node.spawn("kcm", *flags, *own)

    def has_nothing_to_report():
        assert '"summary: outstanding writes: none"' in node.log("kcm").read_text()

    await eventually(has_nothing_to_report, WAIT)
    assert process.poll() is None
    node.kill("kcm")


def stricter_pod(cluster):
    """The pod in deploy/, with this cluster's address flags."""
    text = (DEPLOY / f"{MANAGER}.yaml").read_text()
    text = text.replace("10.244.0.0/16", cluster.pod_range)
    return text.replace("10.96.0.0/12", cluster.service_range)


async def switch(cluster, client, manifest):
    """Writes the static pod's manifest, and waits until the new container leads."""

    async def leader():
        return (await client.get(Lease, MANAGER, namespace="kube-system")).spec.holder_identity

    async def has_taken_over():
        assert await leader() not in (before, "", None)
        name = f"{MANAGER}-{cluster.control_plane.name}"
        (running,) = (await client.get(Pod, name, namespace="kube-system")).spec.containers
        assert (running.image, running.command) == (wanted["image"], tuple(wanted["command"]))

    (wanted,) = yaml.safe_load(manifest)["spec"]["containers"]
    before = await leader()
    manifest_of(cluster).write_text(manifest)
    await eventually(has_taken_over, WAIT)


async def containers(client):
    """The identity of every container but the manager's. A restart changes it."""
    return {
        (pod.key, each.container_id, each.restart_count)
        for pod in await client.list(Pod, selector=f"component!={MANAGER}")
        for each in pod.status.container_statuses
    }


async def revisions(client):
    return {
        each.uid for kind in (ReplicaSet, ControllerRevision) for each in await client.list(kind)
    }


async def test_shadow_switch_and_switch_back(cluster, client, namespace):
    await client.create(web(namespace, 2))
    await_rollout(cluster, namespace)
    go = manifest_of(cluster).read_text()
    kcm = re.sub(r"image: \S+", f"image: {recipe.NAME}", go)
    known_containers, known_revisions = await containers(client), await revisions(client)

    with Traffic(await expose(client, namespace)) as traffic:
        await shadow(cluster)
        cluster.control_plane.load(images.kcm())
        for replicas, manifest in enumerate([kcm, stricter_pod(cluster), go], 3):
            await switch(cluster, client, manifest)
            # A new pod shows that the new leader is at work.
            cluster.kubectl("-n", namespace, "scale", "deployment/web", f"--replicas={replicas}")
            await_rollout(cluster, namespace)
            now = await containers(client)
            assert (known_containers - now, len(now - known_containers)) == (set(), 1)
            assert await revisions(client) == known_revisions
            known_containers = now
    assert traffic.responses.keys() == {"1"}
