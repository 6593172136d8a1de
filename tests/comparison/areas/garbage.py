"""The garbage collector, which finishes every area's deletions."""

from objects import config_map
from pyinformer.api.core.v1 import ConfigMap
from tests.comparison.area import Area
from tests.comparison.cluster import LINGERS
from waiting import eventually

_PROTECTED = ["kubernetes.io/pv-protection"], ["kubernetes.io/pvc-protection"]


async def _pulse(ns, number):
    owner = await ns.create(config_map(f"pulse-{number}", ns.name))
    await ns.delete(owner, propagation="Foreground")

    async def is_gone():
        return owner.name not in {each.name for each in await ns.list(ConfigMap)}

    await eventually(is_gone, timeout=120)


def _is_going(obj):
    """Storage that is in use may stay as it is, and so may a pod that was told to linger."""
    if LINGERS in obj.metadata.labels:
        return False
    return obj.metadata.deletion_timestamp and list(obj.metadata.finalizers) not in _PROTECTED


AREA = Area(controllers=["garbagecollector"], pulse=_pulse, is_busy=_is_going)
