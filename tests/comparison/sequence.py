"""One seed's actions, taken on both clusters in step, with a comparison after each."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress

from pyinformer.api.core.v1 import Pod
from pyinformer.client import ApiError
from tests.comparison.normalising import differences
from tests.comparison.user import NothingToDo, User

_QUIET_PULSES = 2
"""The first may have begun before the last change; the second is a whole one."""
_PATIENT_PULSES = 30
_MOST_PULSES = 400


class Sequence:
    def __init__(self, name, area, seed):
        self.name = f"{name}-{seed}"
        self._area = area
        self._again = f"pytest tests/comparison --areas={name} --seeds={seed}"
        self._done = []

    async def run(self, clusters, steps):
        """A report of the first difference, if there is one."""
        async with AsyncExitStack() as stack:
            users = [User(c, await c.sandbox(self.name), self.name, stack) for c in clusters]
            return await self._run(users, steps)

    async def _run(self, users, steps):
        found = []
        while len(self._done) < steps and not found:
            await _next_second(users)
            go, kcm = await asyncio.gather(*map(self._act, users))
            self._done.append(go)
            found = await _settle(users) if go == kcm else [f"but with kcm: {kcm}"]
        if found:
            actions = (f"{number:3}. {text}" for number, text in enumerate(self._done, 1))
            heading = f"{self._again} --steps={len(self._done)}"
            return "\n".join([heading, *actions, "(- the Go binary, + kcm)", *found])
        return None

    async def _act(self, user):
        user.normaliser.begin_step()
        actions = self._area.actions
        for action in user.random.choices(list(actions), list(actions.values()), k=1000):
            try:
                with suppress(NothingToDo):
                    return await action(user)
            except ApiError as error:
                return f"{action.__name__} was refused: {type(error).__name__}"
        raise AssertionError(f"{self.name} has no action that applies")


def _objects(users):
    return [obj for user in users for obj in user.cluster.objects(user.ns.name)]


async def _next_second(users):
    """Controllers order objects by their age in whole seconds, and equals by their hashed names."""
    made = (obj.metadata.creation_timestamp for obj in _objects(users) if not isinstance(obj, Pod))
    latest = max((moment.timestamp() for moment in made), default=0)
    await asyncio.sleep(max(0, latest + 1 - time.time()))


async def _settle(users):
    """Wait until both sides are at rest and equal. If they never are, say what is amiss.

    All waits are counted in pulses of the slower side, and none in seconds.
    """

    def pulses():
        return [user.cluster.pulses for user in users]

    def since(mark):
        return min(now - then for now, then in zip(pulses(), mark, strict=True))

    start = changed = pulses()
    versions, found = None, None
    while since(start) < _MOST_PULSES:
        await asyncio.sleep(0.1)
        if (latest := {(obj.uid, obj.resource_version) for obj in _objects(users)}) != versions:
            versions, changed, found = latest, pulses(), None
        if found is None and since(changed) >= _QUIET_PULSES:
            found = _amiss(users)
            if not found:
                return []
        if since(changed) >= _PATIENT_PULSES:
            return found
    return ["The objects keep changing.", *_amiss(users)]


def _amiss(users):
    found = differences(*(user.look() for user in users))
    for side, user in zip("-+", users, strict=True):
        busy = user.all(object, where=lambda o, u=user: any(a.is_busy(o) for a in u.cluster.areas))
        found += [f"{side} {user.title(obj)} does not come to rest" for obj in busy]
    return found
