"""What the areas of workloads share: pod templates, and the actions on any kind that has one."""

from pyinformer.api.apps.v1 import DaemonSet
from waiting import eventually
from workloads import NEVER_READY, image_of, template

ON_ONE_NODE = {"spec": {"nodeName": "node-1"}}
"""The scheduler chooses at random, and where pods run decides which are deleted first."""


def any_image(user, but=None):
    images = "app:1", "app:2", "app:3", "app:4", NEVER_READY
    return user.choose(*(image for image in images if image != but))


def some_of(user, **options):
    """About half of these members, each with one of its values."""
    return {name: user.choose(*values) for name, values in options.items() if user.choose(0, 1)}


def set_image(*kinds):
    async def set_image(user):
        owner = user.pick(*kinds)
        image = any_image(user, but=image_of(owner))
        await user.ns.patch(owner, spec={"template": {"spec": template(image=image)["spec"]}})
        return f"set the image of {user.title(owner)} to {image}"

    return set_image


def restart(*kinds):
    async def restart(user):
        annotations = {"restarted": user.choose("a && b", "<größer>", None)}
        change = {"template": {"metadata": {"annotations": annotations}}}
        return await user.patch(user.pick(*kinds), spec=change)

    return restart


def annotate(*kinds):
    async def annotate(user):
        annotations = {"kubernetes.io/change-cause": user.choose("fix", "feature", None)}
        return await user.patch(user.pick(*kinds), metadata={"annotations": annotations})

    return annotate


def scale(*kinds, where=lambda user, obj: True):
    async def scale(user):
        owner = user.pick(*kinds, where=lambda obj: where(user, obj))
        replicas = user.choose(*(n for n in range(6) if n != owner.spec.replicas))
        return await user.patch(owner, spec={"replicas": replicas})

    return scale


def delete(*kinds):
    async def delete(user):
        return await user.delete(user.pick(*kinds))

    return delete


def undo(kind, revision_kind, number_of):
    async def undo(user):
        owner = user.pick(kind, where=lambda each: not getattr(each.spec, "paused", False))
        numbers = sorted(map(number_of, user.all(revision_kind, where=owned_by(owner))))
        number = user.choose(*numbers[:-1])
        target = f"{kind.resource_type.plural}/{owner.name}"
        await user.ns.kubectl("rollout", "undo", target, f"--to-revision={number}")
        return f"kubectl rollout undo {target} --to-revision={number}"

    return undo


def owned_by(owner):
    return lambda obj: obj.controller_ref and obj.controller_ref.uid == owner.uid


async def observed(ns, manifest, number):
    """Give a workload without pods a new generation, and wait for its controller to report that."""
    idle = {"spec": {"nodeSelector": {"no": "node"}}} if isinstance(manifest, DaemonSet) else {}
    spec = {"minReadySeconds": number % 2, "template": idle}
    changed = manifest.merge({"metadata": {"namespace": ns.name}, "spec": spec})
    generation = (await ns.client.apply(changed, field_manager="pulse")).metadata.generation

    async def is_reported():
        return (await ns.get(manifest)).status.observed_generation >= generation

    await eventually(is_reported, timeout=120)


def is_behind(obj):
    return obj.status.observed_generation < obj.metadata.generation
