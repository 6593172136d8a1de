"""How quickly the unready nodes of a zone may begin to lose their pods."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

ZoneName = tuple[str, str]

EXCLUDED = "node.kubernetes.io/exclude-disruption"
_FEWEST_FOR_A_DISRUPTION = 3


def zone_of(labels: Mapping[str, str]) -> ZoneName:
    def label(name: str) -> str:
        current = labels.get(f"topology.kubernetes.io/{name}", "")
        return labels.get(f"failure-domain.beta.kubernetes.io/{name}", current)

    return label("region"), label("zone")


@dataclass(frozen=True)
class EvictionLimits:
    """Rates are nodes a second, for each zone."""

    rate: float = 0.1
    secondary_rate: float = 0.01
    large_size: int = 50
    unhealthy_share: float = 0.55

    def rate_for(self, ready: int, unready: int) -> float:
        """A zone that is wholly down has really failed, so its pods move at the usual rate.

        One that is mostly down suggests a fault that moving pods would make worse.
        """
        size = ready + unready
        if not ready or unready < _FEWEST_FOR_A_DISRUPTION or unready / size < self.unhealthy_share:
            return self.rate
        return self.secondary_rate if size > self.large_size else 0


class TaintLine:
    """The nodes of one zone that wait for a NoExecute taint. No allowance is saved up."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._free_at = -math.inf if rate else math.inf
        self._waiting: dict[str, None] = {}

    def update(self, waiting: Iterable[str], rate: float, now: float) -> None:
        """Nodes that were waiting keep their places. A change of rate gives no extra turn."""
        names = dict.fromkeys(waiting)
        self._waiting = {name: None for name in self._waiting if name in names} | names
        if rate != self._rate:
            self._rate = rate
            if self._free_at > now or not rate:
                self.pause(now)

    def __contains__(self, name: str) -> bool:
        return name in self._waiting

    @property
    def next_turn(self) -> float:
        return self._free_at if self._waiting else math.inf

    def take(self) -> str:
        """The first in line. If it still waits at the next `update`, it joins at the back."""
        name = next(iter(self._waiting))
        del self._waiting[name]
        return name

    def pause(self, now: float) -> None:
        self._free_at = now + 1 / self._rate if self._rate else math.inf
