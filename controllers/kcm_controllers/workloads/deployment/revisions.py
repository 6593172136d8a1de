"""Templates and their ReplicaSets: finding, making and numbering them."""

import hashlib
import json
from collections.abc import Iterable

from kcm_controllers.workloads.deployment.annotations import (
    REVISION,
    REVISION_HISTORY,
    revision_of,
    size_notes,
    travelling,
)
from kcm_controllers.workloads.deployment.rollout import Rollout, by_age
from kcm_controllers.workloads.deployment.strategies import allowed_size
from kcm_controllers.workloads.history.data import name_suffix
from pyinformer.api import equivalent, with_owner
from pyinformer.api.apps.v1 import Deployment, ReplicaSet, ReplicaSetSpec
from pyinformer.api.core.v1 import PodTemplateSpec
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta

_HASH_LABEL = "pod-template-hash"
_LONGEST_NAME = 253
_LONGEST_HISTORY = 2000


def without_hash(template: PodTemplateSpec) -> PodTemplateSpec:
    labels = {key: text for key, text in template.metadata.labels.items() if key != _HASH_LABEL}
    return template.replace(metadata=template.metadata.replace(labels=labels))


def has_template_of(replica_set: ReplicaSet, deployment: Deployment) -> bool:
    """By meaning, never by hash: another manager or release hashes differently."""
    mine, theirs = replica_set.spec.template, deployment.spec.template
    return equivalent(mine.spec, theirs.spec) and equivalent(
        without_hash(mine), without_hash(theirs)
    )


def arrange(
    deployment: Deployment, replica_sets: Iterable[ReplicaSet], stand_in: str | None = None
) -> Rollout:
    """The oldest set with the template is current; failing that, the one with UID `stand_in`."""
    ordered = sorted(replica_sets, key=by_age)
    current = next((each for each in ordered if has_template_of(each, deployment)), None)
    current = current or next((each for each in ordered if each.uid == stand_in), None)
    return Rollout(deployment, current, tuple(each for each in ordered if each is not current))


def template_hash(deployment: Deployment) -> str:
    """Only ever names a new ReplicaSet."""
    source = [deployment.spec.template.to_dict(), deployment.status.collision_count or 0]
    digest = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).digest()
    return name_suffix(int.from_bytes(digest[:4]))


def _next_revision(rollout: Rollout) -> int:
    return max(map(revision_of, rollout.old), default=0) + 1


def new_replica_set(rollout: Rollout) -> ReplicaSet:
    deployment, suffix = rollout.deployment, template_hash(rollout.deployment)
    template, selector = deployment.spec.template, deployment.spec.selector or LabelSelector()
    labels = {**template.metadata.labels, _HASH_LABEL: suffix}
    stem = deployment.name[: _LONGEST_NAME - 1 - len(suffix)].rstrip(".")
    revision = {REVISION: str(_next_revision(rollout))}
    replica_set = ReplicaSet(
        metadata=ObjectMeta(
            name=f"{stem}-{suffix}",
            labels=labels,
            annotations=travelling(deployment) | size_notes(rollout) | revision,
        ),
        spec=ReplicaSetSpec(
            replicas=allowed_size(rollout),
            min_ready_seconds=deployment.spec.min_ready_seconds,
            selector=selector.replace(match_labels={**selector.match_labels, _HASH_LABEL: suffix}),
            template=template.replace(metadata=template.metadata.replace(labels=labels)),
        ),
    )
    return with_owner(replica_set, deployment)


def refreshed_current(rollout: Rollout) -> ReplicaSet | None:
    """The current set as the newest revision, with the Deployment's annotations and
    `minReadySeconds`. None if it is like that already."""
    current, deployment = rollout.current, rollout.deployment
    assert current is not None
    annotations = {**current.metadata.annotations, **travelling(deployment)}
    if revision_of(current) < (revision := _next_revision(rollout)):
        if former := annotations.get(REVISION):
            annotations[REVISION_HISTORY] = _remember(annotations.get(REVISION_HISTORY, ""), former)
        annotations[REVISION] = str(revision)
    min_ready = deployment.spec.min_ready_seconds
    if annotations == current.metadata.annotations and min_ready == current.spec.min_ready_seconds:
        return None
    return current.replace(
        metadata=current.metadata.replace(annotations=annotations),
        spec=current.spec.replace(min_ready_seconds=min_ready),
    )


def _remember(history: str, revision: str) -> str:
    history = f"{history},{revision}".lstrip(",")
    if len(history) > _LONGEST_HISTORY:
        history = history[-_LONGEST_HISTORY - 1 :].partition(",")[2]
    return history
