"""Objects and steps that the counterparts share."""

import objects
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import Pod, ReplicationController
from pyinformer.client import retry_on_conflict
from sandbox import becomes
from sets import has_status
from waiting import eventually

AGNHOST, HTTPD, NEW_HTTPD, PAUSE = "agnhost:2", "httpd:2.4.38", "httpd:2.4.39", "pause:3"
FROM_TEST = {"status": "True", "reason": "E2E", "message": "Set from e2e test"}


def mostly_waits(counterpart):
    """Marks one that waits for a timer. It starts at once, and takes no other's place."""
    counterpart.mostly_waits = True
    return counterpart


def container(image, ports=(), **more):
    return {"name": image.partition(":")[0], "image": image, "ports": list(ports), **more}


def pod(name, labels=None, image=AGNHOST, ports=(), **spec):
    return objects.pod(name, None, labels, **{"containers": [container(image, ports)], **spec})


def workload(kind, name, replicas, labels, image=HTTPD, ports=(), **spec):
    """It has its pods' labels. `spec` is in wire form, and is merged over the rest."""
    pod_spec = {"containers": [container(image, ports)], "terminationGracePeriodSeconds": 0}
    base = {
        "selector": labels if kind is ReplicationController else {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec},
        **({} if replicas is None else {"replicas": replicas}),
    }
    manifest = {"metadata": {"name": name, "labels": labels}, "spec": base}
    return kind.from_dict(manifest).merge({"spec": spec})


def running(image):
    """The change to a workload that makes its one container run this image."""
    return {"spec": {"template": {"spec": {"containers": [container(image)]}}}}


async def update(ns, obj, change, subresource=None):
    """A PUT of the live object. `change` is a merge patch, or a function that gives one."""

    async def attempt():
        live = await ns.get(obj)
        changed = live.merge(change(live) if callable(change) else change)
        return await ns.client.replace(changed, subresource=subresource)

    return await retry_on_conflict(attempt, attempts=30)


async def strategic_patch(ns, obj, patch, subresource=None):
    options = {"namespace": ns.name, "type": "strategic", "subresource": subresource}
    return await ns.client.patch(type(obj), obj.name, patch, **options)


async def is_ready(ns, obj, count):
    await has_status(ns, obj, replicas=count, readyReplicas=count, availableReplicas=count)


async def started(ns, manifest):
    """Creates a workload, and waits until all of its pods are ready."""
    created = await ns.create(manifest)
    await is_ready(ns, created, created.spec.replicas)
    return created


async def started_pod(ns, manifest):
    async def is_running():
        live = await ns.get(manifest)
        return live.status.phase == "Running" and live

    await ns.create(manifest)
    return await eventually(is_running)


async def names(ns, kind):
    return sorted(each.name for each in await ns.list(kind))


async def none_left(ns, *kinds):
    for kind in kinds:
        await becomes(lambda kind=kind: names(ns, kind), [])


async def is_gone(ns, obj):
    async def found():
        return obj.name in await names(ns, type(obj))

    await becomes(found, False)


async def has_controller(ns, obj, owner):
    async def read():
        reference = (await ns.get(obj)).controller_ref
        return reference and reference.uid

    await becomes(read, owner and owner.uid)


async def goes_with_its_collection(ns, obj, **options):
    """Deletes by the object's labels, and waits until the garbage collector has taken its pods."""
    kind, labels = type(obj), dict(obj.metadata.labels)
    await ns.client.delete_collection(kind, namespace=ns.name, selector=labels, **options)
    await none_left(ns, kind, Pod)


async def follows_its_scale(ns, obj):
    """Takes a workload of one pod to two by a PUT of its Scale, and to four by a PATCH."""
    subresource = ns.client.subresource(type(obj), obj.name, "scale", namespace=ns.name)
    scale = await subresource.get(Scale)
    assert (scale.spec.replicas, scale.status.replicas) == (1, 1)
    await subresource.replace(
        scale.merge({"metadata": {"resourceVersion": None}, "spec": {"replicas": 2}})
    )
    await is_ready(ns, obj, 2)
    await subresource.patch(Scale, {"spec": {"replicas": 4}}, type="strategic")
    await is_ready(ns, obj, 4)


async def foreign_conditions(ns, obj):
    """Adds a condition by a PUT of the status, and then replaces all of them by a PATCH.

    Gives the types of the conditions that are there after the sync that follows each.
    """

    def with_one_more(live):
        added = {"type": "StatusUpdate", **FROM_TEST}
        return {"status": {"conditions": [*live.status.to_dict().get("conditions", ()), added]}}

    async def after_next_sync(seconds):
        await ns.patch(obj, spec={"minReadySeconds": seconds})
        await has_status(ns, obj)
        return set(await ns.conditions(obj))

    await update(ns, obj, with_one_more, "status")
    updated = await after_next_sync(1)
    await ns.patch(obj, status={"conditions": [{"type": "StatusPatched", "status": "True"}]})
    return updated, await after_next_sync(0)
