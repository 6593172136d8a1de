"""The garbage collector, which finishes every area's deletions."""

from objects import config_map
from pyinformer.api.core.v1 import ConfigMap
from tests.comparison.area import Area
from waiting import eventually


async def _pulse(ns, number):
    owner = await ns.create(config_map(f"pulse-{number}", ns.name))
    await ns.delete(owner, propagation="Foreground")

    async def is_gone():
        return owner.name not in {each.name for each in await ns.list(ConfigMap)}

    await eventually(is_gone, timeout=120)


AREA = Area(
    controllers=["garbagecollector"],
    pulse=_pulse,
    is_busy=lambda obj: obj.metadata.deletion_timestamp,
)
