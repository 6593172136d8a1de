"""A Deployment's revisions: finding, creating and numbering ReplicaSets, rollback and cleanup."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from kcm_controllers.common.integers import MAX_INT64
from kcm_controllers.common.per_version import per_version
from kcm_controllers.workloads.deployment.rollout import (
    REVISION,
    REVISION_HISTORY,
    ROLLBACK_TO,
    Rollout,
    by_age,
    copied_annotations,
    replicas_annotations,
    revision_of,
    size,
    uncopied_annotations,
)
from kcm_controllers.workloads.deployment.scaling import allowed_size
from kcm_controllers.workloads.history.data import name_suffix
from pyinformer.api import equivalent, with_owner
from pyinformer.api.apps.v1 import Deployment, ReplicaSet, ReplicaSetSpec
from pyinformer.api.core.v1 import PodTemplateSpec
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta

_HASH_LABEL = "pod-template-hash"
_MAX_NAME_LENGTH = 253
_MAX_HISTORY_LENGTH = 2000


def without_hash(template: PodTemplateSpec) -> PodTemplateSpec:
    labels = {key: text for key, text in template.metadata.labels.items() if key != _HASH_LABEL}
    return template.replace(metadata=template.metadata.replace(labels=labels))


@per_version
def _labelling(template: PodTemplateSpec) -> PodTemplateSpec:
    return without_hash(template).replace(spec=None)


def has_template_of(replica_set: ReplicaSet, deployment: Deployment) -> bool:
    """Compares the templates themselves, since managers and releases compute different hashes."""
    mine, theirs = replica_set.spec.template, deployment.spec.template
    return equivalent(mine.spec, theirs.spec) and equivalent(_labelling(mine), _labelling(theirs))


def arrange(
    deployment: Deployment, replica_sets: Iterable[ReplicaSet], mutated_uid: str | None = None
) -> Rollout:
    """Sorts the ReplicaSets into the current one and the old ones.

    The current one is the oldest with the Deployment's template, or else the one with UID
    `mutated_uid`.
    """
    ordered = sorted(replica_sets, key=by_age)
    current = next((each for each in ordered if has_template_of(each, deployment)), None)
    current = current or next((each for each in ordered if each.uid == mutated_uid), None)
    return Rollout(deployment, current, tuple(each for each in ordered if each is not current))


def template_hash(deployment: Deployment) -> str:
    """Returns the hash that names a new ReplicaSet. No ReplicaSet is looked up by it."""
    source = [deployment.spec.template.to_dict(), deployment.status.collision_count or 0]
    digest = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).digest()
    return name_suffix(int.from_bytes(digest[:4]))


def _next_revision(rollout: Rollout) -> int:
    return min(max(map(revision_of, rollout.old), default=0) + 1, MAX_INT64)


def new_replica_set(rollout: Rollout) -> ReplicaSet:
    deployment, suffix = rollout.deployment, template_hash(rollout.deployment)
    template, selector = deployment.spec.template, deployment.spec.selector or LabelSelector()
    labels = {**template.metadata.labels, _HASH_LABEL: suffix}
    stem = deployment.name[: _MAX_NAME_LENGTH - 1 - len(suffix)].rstrip(".")
    revision = {REVISION: str(_next_revision(rollout))}
    replica_set = ReplicaSet(
        metadata=ObjectMeta(
            name=f"{stem}-{suffix}",
            labels=labels,
            annotations=copied_annotations(deployment) | replicas_annotations(rollout) | revision,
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
    """Returns the current ReplicaSet brought up to date, or None if it needs no change.

    It gets the highest revision number, and the Deployment's annotations and `minReadySeconds`.
    """
    current, deployment = rollout.current, rollout.deployment
    assert current is not None
    annotations = {**current.metadata.annotations, **copied_annotations(deployment)}
    if revision_of(current) < (revision := _next_revision(rollout)):
        if former := annotations.get(REVISION):
            annotations[REVISION_HISTORY] = _append_revision(
                annotations.get(REVISION_HISTORY, ""), former
            )
        annotations[REVISION] = str(revision)
    min_ready = deployment.spec.min_ready_seconds
    if annotations == current.metadata.annotations and min_ready == current.spec.min_ready_seconds:
        return None
    return current.replace(
        metadata=current.metadata.replace(annotations=annotations),
        spec=current.spec.replace(min_ready_seconds=min_ready),
    )


def _append_revision(history: str, revision: str) -> str:
    history = f"{history},{revision}".lstrip(",")
    if len(history) > _MAX_HISTORY_LENGTH:
        history = history[-_MAX_HISTORY_LENGTH - 1 :].partition(",")[2]
    return history


class Rollback(NamedTuple):
    deployment: Deployment
    """The Deployment to write. Its rollback annotation is removed even if the rollback failed."""
    reason: str
    message: str
    failed: bool = True


def roll_back(rollout: Rollout, revision: int) -> Rollback:
    """Handles the deprecated rollback annotation, in which 0 means the previous revision.

    `kubectl rollout undo` does not use the annotation; it changes the template itself.
    """
    deployment = rollout.deployment
    annotations = {k: v for k, v in deployment.metadata.annotations.items() if k != ROLLBACK_TO}
    deployment = deployment.replace(metadata=deployment.metadata.replace(annotations=annotations))
    not_found = "DeploymentRollbackRevisionNotFound"
    revision = revision or sorted([0, 0, *map(revision_of, rollout.all)])[-2]
    if not revision:
        return Rollback(deployment, not_found, "Unable to find last revision.")
    target = next((each for each in rollout.all if revision_of(each) == revision), None)
    if target is None:
        return Rollback(deployment, not_found, "Unable to find the revision to rollback to.")
    if has_template_of(target, deployment):
        message = "The rollback revision contains the same template as current deployment"
        reason = "DeploymentRollbackTemplateUnchanged"
        return Rollback(deployment, reason, f'{message} "{deployment.name}"')
    restored = deployment.replace(
        metadata=deployment.metadata.replace(
            annotations=uncopied_annotations(deployment) | copied_annotations(target)
        ),
        spec=deployment.spec.replace(template=without_hash(target.spec.template)),
    )
    message = f'Rolled back deployment "{deployment.name}" to revision {revision}'
    return Rollback(restored, "DeploymentRollback", message, failed=False)


def expired(rollout: Rollout) -> list[ReplicaSet]:
    """Returns the old ReplicaSets beyond the history limit, except those that may have pods."""
    limit = rollout.deployment.spec.revision_history_limit
    if limit is None:
        return []
    kept = [old for old in rollout.old if not old.metadata.deletion_timestamp]
    oldest = sorted(kept, key=revision_of)[: max(0, len(kept) - limit)]
    return list(filter(has_no_pods, oldest))


def has_no_pods(replica_set: ReplicaSet) -> bool:
    status = replica_set.status
    is_observed = status.observed_generation >= replica_set.metadata.generation
    return is_observed and not size(replica_set) and not status.replicas
