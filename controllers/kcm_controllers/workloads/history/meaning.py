"""Recognising a template that an older Kubernetes serialised.

The server fills in today's defaults whenever it serves a template, but a revision stays as it was
written: with fewer defaults and, up to 1.33, with `"creationTimestamp": null`.
"""

from typing import Any

_CONTAINER = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}

# By the name of the member that holds the object. Where objects of two types go by one name, each
# gets defaults that it does not have, which is harmless as both sides of a comparison get them.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "volumeMode": "Filesystem",
    },
    **dict.fromkeys(["containers", "initContainers"], _CONTAINER),
    **dict.fromkeys(["livenessProbe", "readinessProbe", "startupProbe"], _PROBE),
    **{
        name: {"defaultMode": 0o644} for name in ("configMap", "downwardAPI", "projected", "secret")
    },
    "azureDisk": {
        "cachingMode": "ReadWrite",
        "fsType": "ext4",
        "kind": "Shared",
        "readOnly": False,
    },
    "fieldRef": {"apiVersion": "v1"},
    "fileKeyRef": {"optional": False},
    "grpc": {"service": ""},
    "hostPath": {"type": ""},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "iscsi": {"iscsiInterface": "default"},
    "ports": {"protocol": "TCP"},
    "rbd": {"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"},
    "scaleIO": {"fsType": "xfs", "storageMode": "ThinProvisioned"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "volumeClaimTemplate": {"metadata": {}},
}


def same_meaning(one: Any, other: Any) -> bool:
    """Whether two revisions' patches are equal but for nulls and defaults."""
    return bool(_completed(one) == _completed(other))


def _completed(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_completed(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _completed(each, key) for key, each in value.items() if each is not None}
    return _DEFAULTS.get(name, {}) | _dependent_defaults(members, name) | members


def _dependent_defaults(members: dict[str, Any], name: str) -> dict[str, Any]:
    if name in ("containers", "initContainers"):
        return {"imagePullPolicy": _pull_policy(str(members.get("image", "")))}
    if name == "image":
        return {"pullPolicy": _pull_policy(str(members.get("reference", "")))}
    if name == "volumes" and members.keys() == {"name"}:
        return {"emptyDir": {}}
    return {}


def _pull_policy(image: str) -> str:
    path, _, digest = image.partition("@")
    tag = path.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or (path and not tag and not digest) else "IfNotPresent"
