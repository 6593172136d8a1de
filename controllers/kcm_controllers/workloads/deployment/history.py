"""Old revisions: going back to one, and letting go of the surplus."""

from typing import NamedTuple

from kcm_controllers.workloads.deployment.annotations import (
    ROLLBACK_TO,
    revision_of,
    staying,
    travelling,
)
from kcm_controllers.workloads.deployment.revisions import has_template_of, without_hash
from kcm_controllers.workloads.deployment.rollout import Rollout, size
from pyinformer.api.apps.v1 import Deployment, ReplicaSet


class Rollback(NamedTuple):
    deployment: Deployment
    """What to write. It no longer asks for a rollback, whatever came of this one."""
    reason: str
    message: str
    failed: bool = True


def roll_back(rollout: Rollout, revision: int) -> Rollback:
    """Serve the deprecated annotation, in which 0 means the previous revision.

    `kubectl rollout undo` does not come this way: it changes the template itself.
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
        metadata=deployment.metadata.replace(annotations=staying(deployment) | travelling(target)),
        spec=deployment.spec.replace(template=without_hash(target.spec.template)),
    )
    message = f'Rolled back deployment "{deployment.name}" to revision {revision}'
    return Rollback(restored, "DeploymentRollback", message, failed=False)


def expired(rollout: Rollout) -> list[ReplicaSet]:
    """The sets beyond the history limit, unless they may still have pods."""
    limit = rollout.deployment.spec.revision_history_limit
    if limit is None:
        return []
    kept = [old for old in rollout.old if not old.metadata.deletion_timestamp]
    return [
        old
        for old in sorted(kept, key=revision_of)[: max(0, len(kept) - limit)]
        if not size(old)
        and not old.status.replicas
        and old.status.observed_generation >= old.metadata.generation
    ]
