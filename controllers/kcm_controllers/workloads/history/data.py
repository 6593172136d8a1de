"""Encoding, hashing and comparing a ControllerRevision's `data`.

The Go binary and kubectl compare `data` byte by byte, so kcm must write exactly the same bytes.
"""

import json
from decimal import Decimal
from typing import Any

from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import PodTemplateSpec

_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_NO_VOWELS = str.maketrans("0123456789", "456789bcdf")
_CONTAINER = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}

# The API server's defaults, by the name of the field that holds the object. When two types share a
# field name, each also gets the other's defaults. That is harmless, because both sides of a
# comparison get them.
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


def patch_for(template: PodTemplateSpec, *, as_floats: bool = False) -> dict[str, Any]:
    """Returns the patch that restores `template`.

    With `as_floats`, integers are rounded through float64, as Go does for a StatefulSet.
    """
    members = json.loads(template.to_json(), parse_int=_through_float if as_floats else int)
    return {"spec": {"template": {**members, "$patch": "replace"}}}


def _through_float(digits: str) -> int:
    # Go prints the shortest digits that identify the float, and pads them with zeros.
    return int(Decimal(repr(float(digits))))


def patch_in(revision: ControllerRevision) -> Any:
    return revision.to_dict().get("data")


def template_in(revision: ControllerRevision) -> PodTemplateSpec:
    members = patch_in(revision)["spec"]["template"]
    members.pop("$patch", None)
    return PodTemplateSpec.from_json(json.dumps(members))


def serialised(patch: dict[str, Any]) -> bytes:
    """Encodes `patch` to the same bytes as Go's JSON encoder."""
    text = json.dumps(patch, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate(_GO_ESCAPES).encode()


def hash_of(data: bytes, collisions: int) -> str:
    """Returns the 32-bit FNV-1 hash that names a new revision. No revision is looked up by it."""
    value = 0x811C9DC5
    for byte in data + str(collisions).encode():
        value = (value * 0x01000193 & 0xFFFFFFFF) ^ byte
    return name_suffix(value)


def name_suffix(value: int) -> str:
    """Encodes a hash without vowels, so that it cannot spell a word."""
    return str(value).translate(_NO_VOWELS)


def equal_after_defaults(one: Any, other: Any) -> bool:
    """Whether two revisions' patches are equal apart from nulls and defaults.

    The server fills in today's defaults whenever it serves a template, but a revision stays as it
    was written: with fewer defaults and, up to 1.33, with `"creationTimestamp": null`.
    """
    return bool(_with_defaults(one) == _with_defaults(other))


def _with_defaults(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_with_defaults(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    members = {key: _with_defaults(each, key) for key, each in value.items() if each is not None}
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
