"""What the Deployment controller watches, and what it remembers between reconciles."""

from typing import NamedTuple

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import has_finished
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.workloads.deployment import revisions
from kcm_controllers.workloads.deployment.rollout import Rollout
from kcm_controllers.workloads.deployment.sync import Sync
from pyinformer import Context, Controller, Watch
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import Pod, PodTemplateSpec
from pyinformer.client import NotFound
from pyinformer.runtime import Caches

_OWNERS = SelectorIndex(Deployment, lambda deployment: deployment.spec.selector)


def _has_ended(old: Pod | None, new: Pod | None) -> bool:
    if old is None:
        return False
    return (
        new is None or new.controller_ref is None or (has_finished(new) and not has_finished(old))
    )


def _recreating_owner(pod: Pod, caches: Caches) -> list[str]:
    """Recreate waits for terminating pods, of which no ReplicaSet's status tells."""
    reference = pod.controller_ref
    replica_set = reference and caches[ReplicaSet].get(f"{pod.namespace}/{reference.name}")
    reference = replica_set.controller_ref if replica_set else None
    deployment = reference and caches[Deployment].get(f"{pod.namespace}/{reference.name}")
    return [deployment.key] if deployment and deployment.spec.strategy.type == "Recreate" else []


def _read_rollout(
    deployment: Deployment, replica_sets: list[ReplicaSet], stand_in: str | None
) -> Rollout:
    """It also decodes the fields that every later decision reads, as this may run in a thread."""
    for each in replica_sets:
        _ = each.spec.replicas, each.metadata.annotations, each.status.conditions
    return revisions.arrange(deployment, replica_sets, stand_in)


class _StandIn(NamedTuple):
    """A ReplicaSet that was made for `template`, and that admission gave another."""

    template: PodTemplateSpec
    uid: str


class DeploymentController(Controller[Deployment]):
    def __init__(self) -> None:
        super().__init__(
            Deployment,
            name="deployment-controller",
            owns=[ReplicaSet],
            watches=[
                orphan_watch(ReplicaSet, _OWNERS),
                Watch(Pod, _recreating_owner, when=_has_ended),
            ],
            indexes=[orphan_index(ReplicaSet), _OWNERS.by_path],
            max_retries=15,
        )
        self._stand_ins: dict[str, _StandIn] = {}

    async def reconcile(self, deployment: Deployment, ctx: Context) -> None:
        replica_sets = await claim(ctx, deployment, ReplicaSet, deployment.spec.selector)
        if replica_sets is None:
            return
        stand_in = self._stand_ins.get(deployment.key)
        uid = stand_in.uid if stand_in and stand_in.template == deployment.spec.template else None
        size = size_of([deployment], replica_sets)
        rollout = await decide(size, _read_rollout, deployment, replica_sets, uid)
        sync = Sync(rollout, ctx)
        try:
            await sync.run()
        except NotFound:
            ctx.requeue_after(1)  # Something was deleted meanwhile, which is no failure.
        finally:
            if rollout.current is None:
                await self._check_new_replica_set(sync.rollout, ctx)

    async def _check_new_replica_set(self, rollout: Rollout, ctx: Context) -> None:
        """An altered template would never be recognised, and sets would be made without end."""
        deployment, created = rollout.deployment, rollout.current
        if created is None:
            return
        if not await decide(size_of([created]), revisions.has_template_of, created, deployment):
            self._stand_ins[deployment.key] = _StandIn(deployment.spec.template, created.uid)
            message = f'Admission changed the template of replica set "{created.name}"'
            ctx.event(deployment, "ReplicaSetTemplateChanged", message, warning=True)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._stand_ins.pop(key, None)
