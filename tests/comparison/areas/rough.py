"""Workloads under slow and hanging webhooks, a broken API, a full quota and pods that linger."""

import math
from collections import defaultdict

from objects import pod
from owning import broken_api
from policy_objects import quota
from pyinformer.api.apps.v1 import ReplicaSet, StatefulSet
from pyinformer.api.core.v1 import Pod, ReplicationController, ResourceQuota
from pyinformer.client import Forbidden
from pyinformer.testing.faults.slow_webhook import slow_webhook
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas import replicas, services, statefulsets
from tests.comparison.areas.pods import flip_readiness, is_running
from tests.comparison.cluster import LINGERS
from tests.comparison.user import NothingToDo
from waiting import eventually

_WORKLOADS = ReplicaSet, ReplicationController, StatefulSet
_webhooks = defaultdict(list)
"""Those of both clusters by namespace, each with the requests that it holds up."""
_exhausted = set()
"""The namespaces where pods are refused, and so are asked for again without end."""
_LINGER_SECONDS = 3600
"""A pod past its grace period leaves a quota at the next recount, whenever that is."""


def _only_once(user, what):
    if what in user.done:
        raise NothingToDo
    user.done.add(what)


async def add_webhook(user):
    operation, resource = user.choose(
        ("CREATE", "pods"), ("DELETE", "pods"), ("UPDATE", "*/status"), ("CREATE", "endpointslices")
    )
    _only_once(user, (operation, resource))
    delay, name = user.choose(0.3, math.inf), user.ns.name
    webhook = slow_webhook(
        user.ns.client, [operation], [resource], delay, namespace=name, timeout=1
    )
    _webhooks[name].append(((operation, resource), await user.stack.enter_async_context(webhook)))
    return f"a webhook takes {delay} s over {operation} of {resource}"


async def break_an_api(user):
    _only_once(user, "broken API")
    await user.stack.enter_async_context(broken_api(user.ns.client))
    return "an aggregated API breaks"


async def exhaust_quota(user):
    user.pick(*_WORKLOADS)
    full = quota(user.free_name(ResourceQuota, "full"), {"pods": "0"})
    _exhausted.add(user.ns.name)
    return await user.create(full, "no pods")


async def lift_quota(user):
    """The workloads are then touched, since the two managers' backoffs end at different times."""
    await user.delete(user.pick(ResourceQuota), ["Background"])
    _exhausted.discard(user.ns.name)
    probe = pod("probe", user.ns.name)
    await eventually(lambda: user.ns.client.create(probe, dry_run=True), ignoring=(Forbidden,))
    touch = {"annotations": {"touched": str(user.random.random())}}
    for workload in user.all(*_WORKLOADS):
        await user.ns.patch(workload, metadata=touch)
    return "lift the quota"


async def linger(user):
    chosen = user.pick(Pod, where=lambda p: is_running(p) and not p.metadata.deletion_timestamp)
    await user.ns.patch(chosen, metadata={"labels": {LINGERS: "true"}})
    await user.ns.delete(chosen, grace_period_seconds=_LINGER_SECONDS)
    return f"delete {user.title(chosen)}, which lingers"


async def delete_pod(user):
    chosen = user.pick(Pod, where=lambda each: not each.metadata.deletion_timestamp)
    return await user.delete(chosen, ["Background"])


async def stop_lingering(user):
    chosen = user.pick(Pod, where=lambda each: LINGERS in each.metadata.labels)
    return await user.patch(chosen, metadata={"labels": {LINGERS: None}})


async def delete_workload(user):
    return await user.delete(user.pick(*_WORKLOADS), ["Background", "Orphan"])


def _is_held_up(obj):
    endless = ("CREATE", "pods") if obj.namespace in _exhausted else None
    return any(hook.waiting for what, hook in _webhooks.get(obj.namespace, ()) if what != endless)


def _refusals(obj):
    """A refusal names the pod that never came, and the use that the quota showed at that moment."""
    messages = (each.get("message", "") for each in obj.get("status", {}).get("conditions", ()))
    return {message: "<exceeded quota>" for message in messages if "exceeded quota" in message}


AREA = Area(
    actions={
        replicas.create: 10,
        statefulsets.create: 5,
        services.create_pods: 4,
        services.create: 3,
        templates.scale(*_WORKLOADS): 6,
        add_webhook: 5,
        break_an_api: 1,
        exhaust_quota: 3,
        lift_quota: 3,
        linger: 4,
        stop_lingering: 2,
        delete_workload: 1,
        delete_pod: 1,
        flip_readiness: 1,
    },
    is_busy=_is_held_up,
    generated=_refusals,
)
