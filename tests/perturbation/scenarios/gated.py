"""The controllers that 1.34 has behind gates, and what only later releases do."""

from base64 import b64encode
from contextlib import asynccontextmanager
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from autoscaling import AT_ONCE
from claims import idle_pod, mounting, volume_claim
from gated.autoscalers import scaled_by_a_queue
from gated.cluster import GATES, SERVER_FLAGS, gate_flag
from gated.devices import BROKEN, Devices, tolerating
from gated.migrations import AlphaMigration, StaleWidgets
from gated.newest import extend_roles
from gated.turned_on import Bundle, Request, bundle_name
from pyinformer.api import find_condition
from pyinformer.api.core.v1 import Pod, ReplicationController
from sandbox import Sandbox
from tests.perturbation.scenarios.policy import metrics, servers
from tests.perturbation.scenarios.scenario import (
    Scenario,
    create,
    delete,
    report,
    step,
    until,
    until_gone,
)

scenario = partial(
    Scenario,
    server_flags=SERVER_FLAGS,
    flags=lambda plane: [gate_flag(GATES), f"--root-ca-file={plane.ca_file}"],
)
newest = partial(scenario, flags=lambda plane: ["--emulated-version=1.37"], is_in_go=False)
stale, planes = [], []


def devices_in(client, namespace):
    return Devices(Sandbox(client, namespace, None, None))


async def use_devices(client, namespace):
    devices = devices_in(client, namespace)
    await devices.publish("p", bad=[BROKEN], drained=[], good=[])
    await devices.user("intolerant", "p", "bad")
    await devices.user("tolerant", "p", "bad", tolerating())
    await devices.user("drained", "p", "drained")
    await devices.user("healthy", "p", "good")


async def drain_a_device(client, namespace):
    await devices_in(client, namespace).rule("drain", pool="p", device="drained")


@asynccontextmanager
async def stale_widgets(cluster):
    stale.append(await StaleWidgets.made_in(Sandbox(cluster.admin, "default", None, None), 2))
    yield


async def migrate(client, namespace):
    """No widget may be in its old version by the time that the migration says so."""
    widgets = stale[-1]
    before = await widgets.versions()
    target = {"group": widgets.group, "version": "v2", "resource": "widgets"}
    manifest = {"metadata": {"name": "widgets"}, "spec": {"resource": target}}
    await client.create(AlphaMigration.from_dict(manifest))
    await until(
        AlphaMigration, "widgets", lambda m: find_condition(m.status.conditions, "Succeeded")
    )(client, namespace)
    assert not before & await widgets.versions()


@asynccontextmanager
async def noting_the_plane(cluster):
    planes.append(cluster.plane)
    yield


async def delete_the_bundle(client, namespace):
    await client.delete(Bundle, bundle_name(planes[-1].ca_file.read_text()))


async def add_an_obsolete_bundle(client, namespace):
    signer = "kubernetes.io/kube-apiserver-serving"
    spec = {"signerName": signer, "trustBundle": planes[-1].ca_file.read_text()}
    name = f"{signer.replace('/', ':')}:obsolete"
    await client.create(Bundle.from_dict({"metadata": {"name": name}, "spec": spec}))


def certificate_request():
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    spec = {
        "signerName": "example.com/signer",
        **{f"{of}Name": of.lower() for of in ("pod", "node", "serviceAccount")},
        **{f"{of}UID": "uid" for of in ("pod", "node", "serviceAccount")},
        "pkixPublicKey": b64encode(public).decode(),
        "proofOfPossession": b64encode(key.sign(b"uid")).decode(),
    }
    return Request.from_dict({"metadata": {"name": "old"}, "spec": spec})


async def drain_the_queue(client, namespace):
    here = Sandbox(client, namespace, None, None)
    await scaled_by_a_queue(here, servers[-1], "q", 0, 2, minReplicas=0, behavior=AT_ONCE)


async def fill_the_queue(client, namespace):
    await report(ReplicationController, "q", replicas=0)(client, namespace)
    servers[-1].set_external(namespace, "q", 300)


@asynccontextmanager
async def newest_roles(cluster):
    await extend_roles(cluster.admin)
    yield


SCENARIOS = [
    scenario("device-taint-eviction-controller", [use_devices, drain_a_device]),
    # The Go binary's migrator needs its own garbage collector, and an event to wake it.
    scenario("svm", [migrate], beside=stale_widgets, is_in_go=False),
    scenario(
        "kube-apiserver-serving-clustertrustbundle-publisher-controller",
        [delete_the_bundle, add_an_obsolete_bundle],
        beside=noting_the_plane,
    ),
    scenario(
        "podcertificaterequest-cleaner-controller",
        [step("expire", create(certificate_request()), until_gone(Request, "old"))],
        is_in_go=False,  # It waits for a quarter of an hour.
    ),
    newest(
        "scale-to-zero",
        [drain_the_queue, fill_the_queue],
        controllers=("horizontalpodautoscaling",),
        flags=lambda plane: [
            *("--emulated-version=1.37", "--horizontal-pod-autoscaler-sync-period=300ms")
        ],
        beside=metrics,
        ignore=("HorizontalPodAutoscaler.status.lastScaleTime",),
        skip=("restore:2", "rewind:2"),  # The queue would not go back with the cluster.
    ),
    newest(
        "unused-claims",
        [
            step("bind", create(volume_claim("data"), {"phase": "Bound"})),
            step("use", create(idle_pod("user", volumes=mounting("data")))),
            step("finish", report(Pod, "user", phase="Succeeded"), delete(Pod, "user")),
        ],
        controllers=("pvc-protection",),
        beside=newest_roles,
    ),
]
