"""PodDisruptionBudgets over a ReplicaSet's pods, and evictions."""

from policy_objects import budget
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.api.policy.v1 import Eviction, PodDisruptionBudget
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, flip_readiness
from waiting import eventually
from workloads import replica_set, with_metadata

_LIMITS = "minAvailable", "maxUnavailable"


def _any_limit(user):
    return dict.fromkeys(_LIMITS) | {user.choose(*_LIMITS): user.choose(0, 1, 2, "34%", "100%")}


async def create_pods(user):
    name, replicas = user.free_name(ReplicaSet, "web"), user.choose(2, 3, 4)
    manifest = replica_set(replicas, name, template=templates.ON_ONE_NODE)
    return await user.create(manifest, {"replicas": replicas})


async def create(user):
    name, spec = user.free_name(PodDisruptionBudget, "web"), _any_limit(user)
    return await user.create(budget(name, **spec), spec)


async def edit(user):
    return await user.patch(user.pick(PodDisruptionBudget), spec=_any_limit(user))


async def evict(user):
    pod = user.pick(Pod)
    target = user.ns.client.subresource(Pod, pod.name, "eviction", namespace=pod.namespace)
    await target.create(Eviction(metadata={"name": pod.name}))
    return f"evict {user.title(pod)}"


async def _pulse(ns, number):
    probe = with_metadata(budget("none", minAvailable=number), namespace=ns.name)
    await ns.client.apply(probe, field_manager="pulse")

    async def is_reported():
        return (await ns.get(probe)).status.desired_healthy == number

    await eventually(is_reported, timeout=120)


def _is_busy(obj):
    return isinstance(obj, PodDisruptionBudget) and (
        templates.is_behind(obj) or obj.status.disrupted_pods
    )


AREA = Area(
    controllers=["disruption"],
    kinds=[PodDisruptionBudget],
    actions={
        create_pods: 20,
        create: 20,
        edit: 3,
        evict: 4,
        templates.scale(ReplicaSet): 2,
        flip_readiness: 3,
        delete_pod: 1,
    },
    pulse=_pulse,
    is_busy=_is_busy,
)
