"""The order of things: the wanted pods first, then scaling down, then the rolling update."""

from collections.abc import Iterable, Iterator

from kcm_controllers.common.pods import has_finished, is_terminating
from kcm_controllers.workloads.pod_writes import slow_start
from kcm_controllers.workloads.statefulset.roster import Roster, revision_of
from kcm_controllers.workloads.statefulset.steps import ClaimLookup, Step, Steps
from pyinformer.api.core.v1 import Pod

_MOST_PER_SYNC = 500

_Stage = Iterable[Step | None]


def decide(roster: Roster, claims: ClaimLookup) -> Iterator[list[Step]]:
    """Batches of steps. The steps of one may run at once, and must succeed before the next.

    A batch is worked out when it is asked for. A pod that needs no step still takes up its place
    in a batch, as in the Go binary, so that a failure does not hold up the pods beside it.
    """
    planner = _Planner(roster, Steps(roster.stateful_set, claims))
    parallel = roster.stateful_set.spec.pod_management_policy == "Parallel"
    for stage in planner.in_parallel() if parallel else planner.in_order():
        for batch in slow_start(_bounded(stage)):
            if steps := list(filter(None, batch)):
                yield steps


def _bounded(stage: _Stage) -> _Stage:
    count = 0
    for step in stage:
        yield step
        if step and (count := count + 1) == _MOST_PER_SYNC:
            return


def claims_to_check(roster: Roster) -> int:
    """A measure of the work in `decide`, in which each pod counts as one more claim."""
    pods = max(len(roster.members), min(len(roster.wanted), _MOST_PER_SYNC))
    return pods * (1 + len(roster.stateful_set.spec.volume_claim_templates))


class _Planner:
    def __init__(self, roster: Roster, steps: Steps) -> None:
        self._roster = roster
        self._steps = steps
        self._surplus = [
            pod for ordinal, pod in reversed(roster.pods.items()) if ordinal not in roster.wanted
        ]

    def in_order(self) -> Iterator[_Stage]:
        """One pod comes or goes at a time, and only while all wanted pods below it are healthy."""
        roster, steps = self._roster, self._steps
        for ordinal in roster.wanted:
            pod = roster.pods.get(ordinal)
            if pod is None or not roster.is_healthy(pod):
                yield map(steps.reprieve, (p for at, p in roster.pods.items() if at > ordinal))
                yield [self._revive(ordinal) or (steps.reprieve(pod) if pod else None)]
                return
            yield [steps.repair(pod)]
        if not self._surplus:
            yield [self._update()]
            return
        yield map(steps.settle_claims, self._surplus[1:])
        last, *lower = self._surplus
        # An unhealthy pod may go only if it is the sole one, or the set might never recover.
        may_go = roster.is_healthy(last) or all(map(roster.is_healthy, lower))
        yield [self._retire(last) if may_go else steps.settle_claims(last)]

    def in_parallel(self) -> Iterator[_Stage]:
        yield map(self._maintain, self._roster.wanted)
        yield map(self._retire, self._surplus)
        yield [self._update()]

    def _maintain(self, ordinal: int) -> Step | None:
        step, pod = self._revive(ordinal), self._roster.pods.get(ordinal)
        return step if step or pod is None or has_finished(pod) else self._steps.repair(pod)

    def _revive(self, ordinal: int) -> Step | None:
        """What brings this ordinal closer to having a running pod."""
        pod = self._roster.pods.get(ordinal)
        if pod is None:
            return self._steps.create(self._roster.new_pod(ordinal))
        if has_finished(pod):
            return None if is_terminating(pod) else self._steps.replace(pod)
        if pod.status.phase == "Pending":
            return self._steps.settle_claims(pod, provide=True)
        return None

    def _retire(self, pod: Pod) -> Step | None:
        return self._steps.settle_claims(pod) if is_terminating(pod) else self._steps.delete(pod)

    def _update(self) -> Step | None:
        """Delete the highest outdated pod from the partition up, once all above it are healthy."""
        roster = self._roster
        if not roster.is_rolling:
            return None
        for ordinal in reversed(roster.wanted[roster.partition :]):
            pod = roster.pods.get(ordinal)
            if pod is None or is_terminating(pod) or has_finished(pod):
                return None
            if revision_of(pod) != roster.history.latest.name:
                # An earlier stage may rewrite its claims; the deletion then waits for their event.
                return None if self._steps.settle_claims(pod) else self._steps.delete(pod)
            if not roster.is_healthy(pod):
                return None
        return None
