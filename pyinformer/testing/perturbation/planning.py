"""Deriving the plans from the calm runs, and choosing among them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, product, zip_longest
from typing import Literal

from pyinformer.testing.perturbation.deletions import DeleteOwner
from pyinformer.testing.perturbation.objects import Kind, is_owned_by, kind_of, uid_of
from pyinformer.testing.perturbation.plans import (
    Busy,
    Down,
    HoldWatch,
    Kill,
    LoseReply,
    Plan,
    Refuse,
    Restart,
    Starve,
)
from pyinformer.testing.perturbation.points import Point, Target, pattern_of
from pyinformer.testing.perturbation.restores import Restore, Rewind
from pyinformer.testing.perturbation.run import Run
from pyinformer.testing.perturbation.states import Naming

_FIRST_OF_A_SORT = 3
_POLICIES: tuple[Literal["Orphan", "Foreground"], ...] = "Orphan", "Foreground"


def plans_for(calm: Sequence[Run], naming: Naming) -> list[Plan]:
    """Equivalent plans are merged: a write that changed nothing gets none, and of like writes in
    a step, only the first three and the last do."""
    names = (
        {pattern_of(write.name, run.namespace) for each in run.records for write in each.writes}
        for run in calm
    )
    stable = frozenset(set.intersection(*names))
    plans: list[Plan] = []
    for step in range(len(calm[0].scenario.steps)):
        plans += _plans_in(step, calm, stable)
    plans += _deletions(calm[0], naming)
    return list({plan.id: plan for plan in plans}.values())


def _plans_in(step: int, calm: Sequence[Run], stable: frozenset[str]) -> Iterator[Plan]:
    counts, existing = [], {}
    for run in calm:
        counts.append(Counter[tuple[Target, str, str]]())
        for write in (each for each in run.records[step + 1].writes if each.has_effect):
            target = Target.of(write.resource, write.name, run.namespace, stable)
            counts[-1][target, write.verb, write.subresource] += 1
            if write.status != 201 and write.name != "*":
                existing[target] = True
    for sort in sorted(counts[0], key=lambda sort: (sort[0].id, *sort[1:])):
        total = min(count[sort] for count in counts)
        for number in range(1, total + 1):
            if number <= _FIRST_OF_A_SORT or number == total:
                point = Point(*sort, number)
                yield from (Kill(step, point), LoseReply(step, point))
                yield from (Refuse(step, point, code) for code in (500, 409, 429))
    record = calm[0].records[step + 1]
    for resource in sorted(record.watched, key=str):
        if Kind(resource.group, resource.kind) in record.changed:
            yield HoldWatch(step, resource)
    for target in sorted(existing, key=lambda target: target.id):
        yield from (Busy(step, target), Starve(step, target))
    if record.changed:  # A step that only looks needs none of these.
        yield from (Down(step), Restart(step), Restore(step), Rewind(step))


def _deletions(calm: Run, naming: Naming) -> Iterator[Plan]:
    """One owner of each kind that the steps make, after the last step at which it has children."""
    kinds = frozenset(write.kind for record in calm.records[1:] for write in record.writes)
    made = {
        write.reply.uid: write.resource_type
        for record in calm.records
        for write in record.own_writes
        if write.reply is not None and write.subresource is None
    }
    done = set()
    for step in reversed(range(len(calm.scenario.steps))):
        history = calm.checkpoints[step + 1]
        titles = naming.titles_in(history)
        children = [obj for obj in history.objects.values() if kind_of(obj) in kinds]
        for owner in history.objects.values():
            if uid_of(owner) not in made or kind_of(owner) in done:
                continue
            is_going = "deletionTimestamp" in owner["metadata"]
            if not is_going and any(is_owned_by(child, owner) for child in children):
                done.add(kind_of(owner))
                resource, title = made[uid_of(owner)], titles[uid_of(owner)]
                for policy, is_unseen in product(_POLICIES, (False, True)):
                    yield DeleteOwner(step, resource, title, naming, kinds, policy, is_unseen)


def _matching(plans: Sequence[Plan], pattern: str) -> list[Plan]:
    """A pattern is a plan's id, a kind of plan such as `refuse`, or has wildcards."""
    return [plan for plan in plans if plan.id == pattern] or [
        plan
        for plan in plans
        if any(fnmatchcase(plan.id, pattern + rest) for rest in ("", ":*", "-*"))
    ]


def offered(plans: Sequence[Plan], only: Sequence[str]) -> list[Plan]:
    return [
        plan
        for plan in plans
        if not plan.is_optional or any(pattern.startswith(plan.name) for pattern in only)
    ]


def chosen(
    plans: Sequence[Plan], only: Sequence[str], skip: Sequence[str], budget: int | None, seed: int
) -> list[Plan]:
    """The kinds of plan take turns, so that a small budget or an early failure meets many."""
    wanted = {plan.id for pattern in only or ["*"] for plan in _matching(plans, pattern)}
    if not wanted:
        ids = "\n".join(f"  {plan.id}" for plan in plans)
        raise ValueError(f"only={list(only)} matches none of this scenario's plans:\n{ids}")
    wanted -= {plan.id for pattern in skip for plan in _matching(plans, pattern)}
    by_name = defaultdict(list)
    for plan in sorted(plans, key=lambda plan: random.Random(f"{seed} {plan.id}").random()):
        if plan.id in wanted:
            by_name[plan.name].append(plan)
    return [plan for plan in chain(*zip_longest(*by_name.values())) if plan is not None][:budget]
