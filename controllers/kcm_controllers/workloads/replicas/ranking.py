"""Which pods to give up first."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from kcm_controllers.common.pods import is_active, is_ready, is_sidecar, ready_since
from pyinformer.api.core.v1 import Pod

_COST = "controller.kubernetes.io/pod-deletion-cost"
_PHASES = {"Unknown": 1, "Running": 2}


def _cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get(_COST, "")
    return int(text) if re.fullmatch(r"-?[0-9]{1,10}", text) else 0


def _age_class(moment: datetime | None, now: datetime) -> int:
    """Ages within a factor of two count as equal, which spreads deletions over similar pods."""
    if moment is None:
        return -1
    return max(0, (now - moment) // timedelta(microseconds=1) * 1000).bit_length()


def _restarts(pod: Pod) -> tuple[int, int]:
    sidecars = {c.name for c in pod.spec.init_containers if is_sidecar(c)}
    of_sidecars = (
        s.restart_count for s in pod.status.init_container_statuses if s.name in sidecars
    )
    of_containers = (status.restart_count for status in pod.status.container_statuses)
    return max(of_containers, default=0), max(of_sidecars, default=0)


def least_valuable(pods: Iterable[Pod], related: Iterable[Pod], now: datetime) -> list[Pod]:
    """`pods` in the order of deletion. `related` are the pods of the whole workload."""
    crowding = Counter(pod.spec.node_name for pod in related if is_active(pod))

    def value(pod: Pod) -> tuple[object, ...]:
        return (
            bool(pod.spec.node_name),
            _PHASES.get(pod.status.phase, 0),
            is_ready(pod),
            _cost(pod),
            -crowding[pod.spec.node_name],
            _age_class(ready_since(pod), now),
            [-count for count in _restarts(pod)],
            _age_class(pod.metadata.creation_timestamp, now),
            pod.uid,
        )

    return sorted(pods, key=value)
