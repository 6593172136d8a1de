"""The annotations in which a rollout keeps its state. kubectl and the Go binary read them too."""

import re

from kcm_controllers.workloads.deployment.rollout import Rollout
from pyinformer.api import Resource

REVISION = "deployment.kubernetes.io/revision"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"
ROLLBACK_TO = "deprecated.deployment.rollback.to"

_STAY_PUT = {
    REVISION,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    ROLLBACK_TO,
    "kubectl.kubernetes.io/last-applied-configuration",
}


def number_in(obj: Resource, annotation: str) -> int | None:
    text = obj.metadata.annotations.get(annotation, "")
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else None


def revision_of(obj: Resource) -> int:
    return number_in(obj, REVISION) or 0


def travelling(obj: Resource) -> dict[str, str]:
    """The annotations that pass from a Deployment to its ReplicaSet, and back on a rollback."""
    return {key: text for key, text in obj.metadata.annotations.items() if key not in _STAY_PUT}


def staying(obj: Resource) -> dict[str, str]:
    return {key: text for key, text in obj.metadata.annotations.items() if key in _STAY_PUT}


def size_notes(rollout: Rollout) -> dict[str, str]:
    """What a ReplicaSet was last sized for, by which a later change of `replicas` is noticed."""
    return {
        DESIRED_REPLICAS: str(rollout.replicas),
        MAX_REPLICAS: str(rollout.replicas + rollout.max_surge),
    }
