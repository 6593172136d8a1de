"""Cases that aim at the controllers of volumes, device claims and credentials."""

import asyncio
import hashlib
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.rough.case import Case, Scene, pod_template, unique_name
from pyinformer.api.certificates.v1 import CertificateSigningRequest
from pyinformer.api.core.v1 import (
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    ResourceQuota,
)
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.api.storage.v1 import CSIDriver, VolumeAttachment

_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_REQUESTS = [{"name": "gpu", "exactly": {"deviceClassName": "gpus"}}]
_SHARED_NODE = "many-volumes"


async def _pod(scene: Scene, name: str, **spec: Any) -> Pod:
    return await scene.create(Pod, name, spec=pod_template(name, **spec)["spec"])


async def _node(scene: Scene, name: str, *attached: str) -> None:
    annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    status = {"volumesAttached": [{"name": each, "devicePath": ""} for each in attached]}
    manifest = {"metadata": {"name": name, "annotations": annotations}, "status": status}
    await scene.client.create(Node.from_dict(manifest))


async def _volume(scene: Scene, name: str, **spec: Any) -> None:
    csi = {"driver": "d", "volumeHandle": name}
    basics = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": csi}
    await scene.create(PersistentVolume, name, spec=basics | spec)


def _mount(claim: str) -> dict[str, Any]:
    return {"name": claim, "persistentVolumeClaim": {"claimName": claim}}


def _attachment_name(handle: str, driver: str, node: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()


async def _claims_go(scene: Scene) -> None:
    async def are_gone() -> bool:
        async for page in scene.client.pages(PersistentVolumeClaim, namespace=scene.namespace):
            if page:
                await asyncio.sleep(0.2)
                return False
        return True

    await scene.until(are_gone)


async def _claims_beside_pods(scene: Scene) -> None:
    await _node(scene, scene.namespace)
    await scene.each(
        _pod(scene, f"p{n}", nodeName=scene.namespace) for n in range(scene.sized(5000))
    )
    await scene.each(
        scene.create(PersistentVolumeClaim, f"c{n}", spec=_CLAIM) for n in range(scene.sized(1000))
    )
    await scene.client.delete_collection(PersistentVolumeClaim, namespace=scene.namespace)


async def _time_the_claims(scene: Scene) -> None:
    async with scene.timed("the claims are gone, s"):
        await _claims_go(scene)


async def _deleted_claim_goes(scene: Scene) -> None:
    claim = await scene.create(PersistentVolumeClaim, unique_name(), spec=_CLAIM)
    await scene.client.delete(PersistentVolumeClaim, claim.name, namespace=scene.namespace)
    await _claims_go(scene)


def _sharing_nodes(scene: Scene) -> list[str]:
    return [f"{scene.namespace}-{n}" for n in range(scene.sized(1000))]


async def _volume_on_many_nodes(scene: Scene) -> None:
    name, modes = scene.namespace, {"accessModes": ["ReadWriteMany"]}
    spec = _CLAIM | modes | {"volumeName": name}
    claim = await scene.create(PersistentVolumeClaim, name, spec=spec, status={"phase": "Bound"})
    await _volume(
        scene, name, claimRef={"namespace": name, "name": name, "uid": claim.uid}, **modes
    )

    async def attach(node: str) -> None:
        await _node(scene, node, f"kubernetes.io/csi/d^{name}")
        await _pod(scene, node, nodeName=node, volumes=[_mount(name)])
        spec = {"attacher": "d", "nodeName": node, "source": {"persistentVolumeName": name}}
        attachment = _attachment_name(name, "d", node)
        await scene.create(VolumeAttachment, attachment, spec=spec, status={"attached": True})

    await scene.each(map(attach, _sharing_nodes(scene)))


async def _touch_the_attachments(scene: Scene) -> None:
    patch = {"metadata": {"finalizers": ["external-attacher/d"]}}
    names = (_attachment_name(scene.namespace, "d", node) for node in _sharing_nodes(scene))
    await scene.each(scene.client.patch(VolumeAttachment, name, patch) for name in names)


async def _disk_is_attached(scene: Scene, node: str | None = None, *others: object) -> None:
    name = unique_name()
    if node is None:
        await _node(scene, node := name)
    disk = {"name": "disk", "awsElasticBlockStore": {"volumeID": name}}
    await _pod(scene, name, nodeName=node, volumes=[disk, *others])
    attachment = _attachment_name(name, "ebs.csi.aws.com", node)

    async def is_attached() -> bool:
        if await scene.client.list(VolumeAttachment, field_selector={"metadata.name": attachment}):
            return True
        # If the Go binary hears of a pod before its node, it waits minutes for another event.
        patch = {"metadata": {"labels": {"touched": unique_name()}}}
        await scene.client.patch(Pod, name, patch, namespace=scene.namespace)
        return False

    await scene.until(is_attached)


def _ephemeral(name: str) -> dict[str, Any]:
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": _CLAIM}}}


async def _forbid(scene: Scene, resource: str) -> None:
    none = {resource: "0"}
    await scene.create(
        ResourceQuota, "none", spec={"hard": none}, status={"hard": none, "used": none}
    )


async def _pods_with_many_volumes(scene: Scene) -> None:
    await _node(scene, _SHARED_NODE)
    await _forbid(scene, "persistentvolumeclaims")
    await scene.create(CSIDriver, "file.csi.azure.com", spec={"attachRequired": False})
    share = {"azureFile": {"secretName": "s", "shareName": "s"}}
    shapes = [
        [_mount(f"c{n}") for n in range(scene.sized(10_000))],
        [_ephemeral(f"e{n}") for n in range(scene.sized(3000))],
        [{"name": f"f{n}", **share} for n in range(scene.sized(8000))],
    ]
    for number, volumes in enumerate(shapes * scene.sized(4)):
        await _pod(scene, f"p{number}", nodeName=_SHARED_NODE, volumes=volumes)


async def _pod_beside_them_gets_its_volumes(scene: Scene) -> None:
    before = len(await scene.client.list(PersistentVolumeClaim, namespace=scene.namespace))
    await _disk_is_attached(scene, _SHARED_NODE, _ephemeral("scratch"))

    async def has_its_claim() -> bool:
        return (
            len(await scene.client.list(PersistentVolumeClaim, namespace=scene.namespace)) > before
        )

    await scene.until(has_its_claim)


async def _pod_gets_a_device_claim(scene: Scene, parameters: bytes = b"{}") -> None:
    name = unique_name()
    config = [{"opaque": {"driver": "example.com", "parameters": "?"}}]
    spec = {"spec": {"devices": {"requests": _REQUESTS, "config": config}}}
    metadata = {"name": name, "namespace": scene.namespace}
    text = ResourceClaimTemplate.from_dict({"metadata": metadata, "spec": spec}).to_json()
    await scene.client.create(ResourceClaimTemplate.from_json(text.replace(b'"?"', parameters)))
    await _pod(scene, name, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": name}])

    async def named() -> ResourceClaim | None:
        pod = await scene.client.get(Pod, name, namespace=scene.namespace)
        for each in pod.status.resource_claim_statuses:
            claim = each.resource_claim_name or ""
            return await scene.client.get(ResourceClaim, claim, namespace=scene.namespace)
        return None

    await scene.until(named)


async def _pods_with_many_device_claims(scene: Scene) -> None:
    for parameters in rb'{"a":"\ud800"}', b'{"a":' + b"[" * 4000 + b"]" * 4000 + b"}":
        await _pod_gets_a_device_claim(scene, parameters)
    spec = {"spec": {"devices": {"requests": _REQUESTS}}}
    await scene.create(ResourceClaimTemplate, "t", spec=spec)
    await _forbid(scene, "count/resourceclaims.resource.k8s.io")
    count = scene.sized(8000)
    for number, member in enumerate(["resourceClaimName", "resourceClaimTemplateName"] * 5):
        entries = [{"name": f"e{n}", member: "t"} for n in range(count)]
        await _pod(scene, f"p{number}", resourceClaims=entries)


async def _claims_that_nothing_suits(scene: Scene) -> None:
    terms = [{"key": f"k{n}", "operator": "DoesNotExist"} for n in range(scene.sized(15_000))]
    selector = {"matchExpressions": [*terms, {"key": "z", "operator": "Exists"}]}
    picky = _CLAIM | {"storageClassName": scene.namespace, "selector": selector}
    greedy = picky | {"selector": None, "resources": {"requests": {"storage": "9e18"}}}
    specs = [picky] * scene.sized(10) + [greedy] * scene.sized(500)
    await scene.each(
        scene.create(PersistentVolumeClaim, f"c{n}", spec=spec) for n, spec in enumerate(specs)
    )


async def _offer_volumes(scene: Scene) -> None:
    for _ in range(scene.sized(100)):
        await _volume(scene, unique_name(), storageClassName=scene.namespace)
        await asyncio.sleep(0.1)


async def _claim_is_bound(scene: Scene) -> None:
    name = unique_name()
    await _volume(scene, name, storageClassName=name)
    await scene.create(PersistentVolumeClaim, name, spec=_CLAIM | {"storageClassName": name})

    async def is_bound() -> bool:
        claim = await scene.client.get(PersistentVolumeClaim, name, namespace=scene.namespace)
        return claim.status.phase == "Bound"

    await scene.until(is_bound)


def _request(names: int) -> dict[str, Any]:
    subject = x509.Name.from_rfc4514_string("CN=system:node:n,O=system:nodes")
    builder = x509.CertificateSigningRequestBuilder(subject)
    if names:
        alternatives = x509.SubjectAlternativeName([x509.DNSName(f"n{n}") for n in range(names)])
        builder = builder.add_extension(alternatives, critical=False)
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return {
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
        "request": signed.public_bytes(serialization.Encoding.PEM),
    }


async def _huge_requests_and_roles(scene: Scene) -> None:
    spec = await asyncio.to_thread(_request, scene.sized(80_000))
    for _ in range(scene.sized(20)):
        await scene.create(CertificateSigningRequest, unique_name(), spec=spec)
    labels, count = {"part-of": scene.namespace}, scene.sized(10_000)
    rules = [{"verbs": ["get"], "nonResourceURLs": [f"/{n}"]} for n in range(count)]
    await scene.create(ClusterRole, unique_name(), metadata={"labels": labels}, rules=rules)
    selectors = [{"matchLabels": labels}] * scene.sized(2000)
    await scene.create(
        ClusterRole, unique_name(), aggregationRule={"clusterRoleSelectors": selectors}
    )


async def _request_is_approved(scene: Scene) -> None:
    csr = await scene.create(CertificateSigningRequest, unique_name(), spec=_request(0))

    async def conditions() -> object:
        return (await scene.client.get(CertificateSigningRequest, csr.name)).status.conditions

    await scene.until(conditions)


async def _unused_claims(scene: Scene) -> None:
    rule = {"apiGroups": [""], "resources": ["persistentvolumeclaims/status"], "verbs": ["update"]}
    role, of_1_37 = (
        "system:controller:pvc-protection-controller",
        [{"op": "add", "path": "/rules/-", "value": rule}],
    )
    await scene.client.patch(ClusterRole, role, of_1_37, type="json")
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "",
    }

    async def bound_pair(name: str) -> None:
        name = f"{scene.namespace}-{name}"
        disk = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "d", "volumeHandle": name}}
        owner = {"namespace": scene.namespace, "name": name}
        await scene.create(
            PersistentVolume,
            name,
            spec={"accessModes": spec["accessModes"], "claimRef": owner, **disk},
        )
        await scene.create(
            PersistentVolumeClaim,
            name,
            spec={**spec, "volumeName": name},
            status={"phase": "Bound"},
        )

    await scene.each(bound_pair(f"u{index}") for index in range(scene.sized(1000)))
    idle = pod_template("idle")["spec"]
    await scene.each(scene.create(Pod, f"p{i}", spec=idle) for i in range(scene.sized(1000)))


CASES = [
    Case(
        "1,000 claims deleted beside 5,000 pods",
        prepare=_claims_beside_pods,
        provoke=_time_the_claims,
        bystander=_deleted_claim_goes,
        limits={"the claims are gone, s": 30},
        # At the default limit, the 1,000 writes alone would take 50 s.
        flags=["--kube-api-qps=100", "--kube-api-burst=100"],
    ),
    Case(
        "one shared volume on 1,000 nodes",
        prepare=_volume_on_many_nodes,
        provoke=_touch_the_attachments,
        bystander=_disk_is_attached,
    ),
    Case(
        "pods with 10,000 volumes",
        prepare=_pods_with_many_volumes,
        bystander=_pod_beside_them_gets_its_volumes,
    ),
    Case(
        "pods with 8,000 device claims, or odd ones",
        provoke=_pods_with_many_device_claims,
        bystander=_pod_gets_a_device_claim,
    ),
    Case(
        "claims that no volume suits, some with 15,000 terms",
        prepare=_claims_that_nothing_suits,
        provoke=_offer_volumes,
        bystander=_claim_is_bound,
    ),
    Case(
        "requests for 80,000 names, and a role of 10,000 rules",
        provoke=_huge_requests_and_roles,
        bystander=_request_is_approved,
    ),
    Case(
        "1,000 unused claims beside 1,000 pods",
        prepare=_unused_claims,
        kcm_flags=["--emulated-version=1.37"],
    ),
]
