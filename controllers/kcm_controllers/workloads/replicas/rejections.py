"""Slowing down when nodes reject every pod, which would otherwise be replaced without end."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from kcm_controllers.workloads.pods import was_rejected
from pyinformer.api.core.v1 import Pod

_MEMORY = timedelta(minutes=30)
_FREE_ROUNDS = 2
_LONGEST_WAIT = 300


def seconds_to_wait(owned: Iterable[Pod], replicas: int, now: datetime) -> float:
    """How long to put off new pods, judging by the recent ones that failed without starting.

    A round is as many rejections as there are replicas. After the free rounds the wait starts at
    two seconds and doubles with each. It is read off the pods, so it outlasts a restart.
    """
    rejected = [
        created
        for pod in owned
        if was_rejected(pod)
        if (created := pod.metadata.creation_timestamp) and now - created < _MEMORY
    ]
    rounds = len(rejected) // max(replicas, 1) - _FREE_ROUNDS
    if rounds <= 0:
        return 0
    wait = min(2.0 ** min(rounds, 20), _LONGEST_WAIT)
    return max(0, wait - (now - max(rejected)).total_seconds())
