"""ResourceQuotas over pods and claims that come and go, some of which admission refuses."""

from policy_objects import container, quota, volume_claim
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod, ResourceQuota
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import delete_pod, fail_pod
from waiting import eventually
from workloads import bare_pod, with_metadata

_OF_PODS = {
    "pods": ["2", "9"],
    "count/pods": ["3", "9"],
    "cpu": ["500m", "9"],
    "requests.memory": ["1Gi", "9Gi"],
}
_OF_CLAIMS = {"requests.storage": ["2Gi", "9Gi"], "persistentvolumeclaims": ["1", "9"]}


def _any_container(user, name, **options):
    cpu, memory = user.choose("100m", "250m"), user.choose("64Mi", "512Mi")
    return container(name, cpu=cpu, memory=memory, **options)


async def create_pod(user):
    name = user.free_name(Pod, *"abcd")
    starting = [_any_container(user, "side", sidecar=True), _any_container(user, "init")]
    spec = templates.some_of(user, activeDeadlineSeconds=[3600], initContainers=[starting])
    pod = bare_pod(name, _any_container(user, "app"), **spec, **templates.ON_ONE_NODE["spec"])
    return await user.create(pod, pod.spec.to_dict())


async def create_claim(user):
    name, size = user.free_name(PersistentVolumeClaim, "x", "y"), user.choose("512Mi", "2Gi")
    return await user.create(volume_claim(name, size), {"size": size})


async def delete_claim(user):
    return await user.delete(user.pick(PersistentVolumeClaim), ["Background"])


async def create(user):
    name = user.free_name(ResourceQuota, "one", "two")
    scopes = user.choose([], [], ["Terminating"], ["NotTerminating", "NotBestEffort"])
    hard = {"pods": "9"} | templates.some_of(user, **_OF_PODS, **{} if scopes else _OF_CLAIMS)
    return await user.create(quota(name, hard, scopes=scopes), {"hard": hard, "scopes": scopes})


async def edit(user):
    name = user.choose(*(name for name in _OF_PODS if name != "pods"))
    change = {name: user.choose(None, *_OF_PODS[name])}
    return await user.patch(user.pick(ResourceQuota), spec={"hard": change})


async def _pulse(ns, number):
    probe = with_metadata(quota("pulse", {"secrets": str(number)}), namespace=ns.name)
    await ns.client.apply(probe, field_manager="pulse")

    async def is_reported():
        return not _is_busy(await ns.get(probe))

    await eventually(is_reported, timeout=120)


def _is_busy(obj):
    return isinstance(obj, ResourceQuota) and (
        obj.status.hard != obj.spec.hard or obj.status.used.keys() != obj.spec.hard.keys()
    )


AREA = Area(
    controllers=["resourcequota"],
    kinds=[ResourceQuota, PersistentVolumeClaim],
    actions={
        create: 6,
        create_pod: 6,
        create_claim: 2,
        edit: 2,
        fail_pod: 2,
        delete_pod: 2,
        delete_claim: 2,
    },
    pulse=_pulse,
    is_busy=_is_busy,
)
