"""Pods, which every area has, and what befalls them."""

from batch_objects import ago, exited
from kcm_controllers.common.pods import has_finished, is_ready
from pyinformer.api.core.v1 import Pod
from tests.comparison.area import Area
from tests.comparison.cluster import LINGERS, UNREADY
from workloads import NEVER_READY, image_of


def is_running(pod):
    return pod.status.phase == "Running"


async def end(user, pod, code, **status):
    """It ended so long ago that no back-off is left."""
    await user.ns.patch(pod, status={**exited(code, ago(3600)), "conditions": [], **status})
    return f"{user.title(pod)} exits with {code}"


async def fail_pod(user):
    return await end(user, user.pick(Pod, where=is_running), 137)


async def delete_pod(user):
    return await user.delete(user.pick(Pod), ["Background"])


async def flip_readiness(user):
    pod = user.pick(Pod, where=is_running)
    value = None if UNREADY in pod.metadata.labels else "true"
    return await user.patch(pod, metadata={"labels": {UNREADY: value}})


def _awaits_its_node(obj):
    if not isinstance(obj, Pod) or has_finished(obj) or LINGERS in obj.metadata.labels:
        return False
    healthy = image_of(obj) != NEVER_READY and UNREADY not in obj.metadata.labels
    return not is_running(obj) or is_ready(obj) != healthy


def _given_by_the_node(obj):
    if obj["kind"] != "Pod":
        return {}
    status, name = obj["status"], obj["metadata"]["name"]
    found = {each.get("containerID"): "<container>" for each in status.get("containerStatuses", [])}
    found[status.get("podIP")] = f"<address of {name}>"
    return {text: alias for text, alias in found.items() if text}


AREA = Area(kinds=[Pod], is_busy=_awaits_its_node, generated=_given_by_the_node)
