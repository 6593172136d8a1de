"""Claims on volumes and on devices, and pods that use them."""

from objects import pod
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.api.resource.v1 import ResourceClaim

CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
DEVICES = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpus"}}]}}
RESULT = {"request": "gpu", "driver": "example.com", "pool": "p", "device": "d"}
ALLOCATION = {"devices": {"results": [RESULT]}}
SCHEDULERS = "resource.kubernetes.io/delete-protection"


def volume(name, size="1Gi", metadata=None, **spec):
    source = {"capacity": {"storage": size}, "csi": {"driver": "d", "volumeHandle": name}}
    base = {"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], **source}}
    return PersistentVolume.from_dict(base).merge({"metadata": metadata or {}, "spec": spec})


def volume_claim(name, size="1Gi", metadata=None, **spec):
    base = PersistentVolumeClaim.from_dict({"metadata": {"name": name}, "spec": CLAIM_SPEC})
    spec = {"resources": {"requests": {"storage": size}}, **spec}
    return base.merge({"metadata": metadata or {}, "spec": spec})


def device_claim(name, *finalizers):
    manifest = {"metadata": {"name": name, "finalizers": finalizers}, "spec": DEVICES}
    return ResourceClaim.from_dict(manifest)


def consumer(user):
    return {"resource": "pods", "name": user.name, "uid": user.uid}


def idle_pod(name, placed=True, **spec):
    """One that neither the scheduler nor a kubelet touches."""
    node = "no-such-node" if placed else None
    return pod(name, **{"nodeName": node, "schedulerName": "none", **spec})


def mounting(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def ephemeral(name, **metadata):
    template = {"metadata": metadata, "spec": CLAIM_SPEC}
    return [{"name": name, "ephemeral": {"volumeClaimTemplate": template}}]
