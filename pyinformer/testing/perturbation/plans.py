"""The kinds of plan. Each plays one step of the scenario with one fault."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar, NoReturn

from aiohttp import web

from pyinformer._async.race import race
from pyinformer.api import ResourceType
from pyinformer.testing.faults.proxy import ProxiedRequest, hang, refuse
from pyinformer.testing.perturbation.objects import Kind
from pyinformer.testing.perturbation.points import Point, Target
from pyinformer.testing.perturbation.run import MOMENT, Run
from pyinformer.testing.perturbation.traffic import Forward, Write

_REASONS = {409: "Conflict", 429: "TooManyRequests", 500: "InternalError"}
_TOUCH_SECONDS = 0.2
_SURE_CONFLICTS = 5


@dataclass(frozen=True)
class Plan(ABC):
    step: int

    is_optional: ClassVar[bool] = False
    """Such a plan runs only if `only` names its kind, since common libraries cannot pass it."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def detail(self) -> str:
        return ""

    @property
    def id(self) -> str:
        return ":".join(filter(None, [self.name, str(self.step + 1), self.detail]))

    @abstractmethod
    def sentence(self, step: str) -> str: ...

    @abstractmethod
    async def play(self, run: Run) -> None:
        """Plays its step, and returns once the calm state is reached."""

    async def script(self, run: Run) -> None:
        last = len(run.scenario.steps) - 1
        await self.lead_up(run)
        await self.play(run)
        for step in range(self.step + 1, last + 1):
            await run.act(step)
            await run.expect(step + 1, run.quiet if step == last else MOMENT)

    async def lead_up(self, run: Run) -> None:
        for step in range(self.step):
            await run.act(step)
            await run.expect(step + 1, MOMENT)

    async def play_plainly(self, run: Run) -> None:
        await run.act(self.step)
        await run.expect(self.step + 1, run.quiet)


async def _touch(run: Run, target: Target, name: str | None = None) -> None:
    journal = run.scenario.cluster.journal
    known = journal.keys[Kind(target.resource.group, target.resource.kind)]
    for (namespace, each), key in list(known.items()):
        is_anothers = namespace != run.namespace and namespace in run.scenario.cluster.namespaces
        if not is_anothers and name in (None, each) and target.covers(each, run.namespace):
            await journal.touch(key)


@dataclass(frozen=True)
class _AtWrite(Plan):
    point: Point

    @property
    def detail(self) -> str:
        return self.point.id

    def is_due(self, run: Run, write: Write) -> bool:
        """Whether this is the point's write. Before it is sent, those under way count too."""
        if run.has_met_fault or not self.point.is_like(write, run.namespace):
            return False
        alike = (each for each in run.traffic.writes if self.point.is_like(each, run.namespace))
        counts = (each.has_effect or not (each.status or write.status) for each in alike)
        return sum(counts) >= self.point.number

    @abstractmethod
    async def meddle(
        self, run: Run, write: Write, request: ProxiedRequest, forward: Forward
    ) -> web.StreamResponse: ...

    async def play(self, run: Run) -> None:
        run.traffic.meddler = lambda *passing: self.meddle(run, *passing)
        await self.play_plainly(run)
        run.traffic.meddler = None


class Kill(_AtWrite):
    name = "kill"

    def sentence(self, step: str) -> str:
        return f"In {step}, the operator is killed right after its {self.point}, and restarted."

    async def meddle(
        self, run: Run, write: Write, request: ProxiedRequest, forward: Forward
    ) -> web.StreamResponse:
        response = await forward()
        if write.has_effect and self.is_due(run, write):
            run.has_met_fault = run.traffic.is_cut_off = True
            await hang(run.traffic.proxy, request)
        return response


class LoseReply(_AtWrite):
    name = "lose"

    def sentence(self, step: str) -> str:
        return f"In {step}, the operator's {self.point} is carried out, and the reply is lost."

    async def meddle(
        self, run: Run, write: Write, request: ProxiedRequest, forward: Forward
    ) -> web.StreamResponse:
        response = await forward()
        if write.has_effect and self.is_due(run, write):
            run.has_met_fault = True
            request.cut()
        return response


@dataclass(frozen=True)
class Refuse(_AtWrite):
    code: int

    @property
    def name(self) -> str:
        return f"refuse-{self.code}"

    def sentence(self, step: str) -> str:
        return f"In {step}, the operator's {self.point} is refused once with {self.code}."

    async def meddle(
        self, run: Run, write: Write, request: ProxiedRequest, forward: Forward
    ) -> web.StreamResponse:
        if not self.is_due(run, write):
            return await forward()
        run.has_met_fault = True
        if self.code == 409:  # An operator may count on the event that a true conflict brings.
            await run.scenario.cluster.journal.catch_up()
            await _touch(run, self.point.target, write.name)
        return await refuse(self.code, _REASONS[self.code])(run.traffic.proxy, request)


@contextmanager
def held_back(run: Run, resource: ResourceType) -> Iterator[None]:
    run.traffic.proxy.pause_watches(resource.plural)
    try:
        yield
    finally:
        release(run, resource)


def release(run: Run, resource: ResourceType) -> None:
    with suppress(ValueError):  # It has been released already.
        run.traffic.proxy.resume_watches(resource.plural)
        run.activity.stir("the watch caught up")


@dataclass(frozen=True)
class HoldWatch(Plan):
    resource: ResourceType
    name = "hold"

    @property
    def detail(self) -> str:
        return self.resource.plural or ""

    def sentence(self, step: str) -> str:
        return f"The operator's watch of {self.detail} falls behind for all of {step}."

    async def play(self, run: Run) -> None:
        run.has_met_fault = True
        with held_back(run, self.resource):
            await run.act(self.step, lambda: release(run, self.resource))
            await run.rest(run.quiet, hurry=False)
        await run.expect(self.step + 1, run.quiet)


class Down(Plan):
    name = "down"

    def sentence(self, step: str) -> str:
        return f"The operator is down for all of {step}."

    async def play(self, run: Run) -> None:
        run.has_met_fault = True
        await run.supervisor.stop()
        await run.act(self.step, run.supervisor.start)
        await run.rest(MOMENT)
        run.supervisor.start()
        await run.expect(self.step + 1, run.quiet)


class Restart(Plan):
    name = "restart"

    def sentence(self, step: str) -> str:
        return f"Once {step} has settled, the operator is killed and restarted."

    async def play(self, run: Run) -> None:
        await self.play_plainly(run)
        run.has_met_fault = True
        await run.supervisor.stop()
        run.activity.begin_step()
        run.supervisor.start()
        await run.expect(self.step + 1, run.quiet)


@dataclass(frozen=True)
class Busy(Plan):
    """It begins with the operator's first write, which like the next few is sure to be late."""

    target: Target
    name = "busy"

    @property
    def detail(self) -> str:
        return self.target.id

    def sentence(self, step: str) -> str:
        return f"In {step}, another writer touches {self.target} five times a second."

    async def play(self, run: Run) -> None:
        attempts = 0

        async def overtake(write: Write, _: ProxiedRequest, forward: Forward) -> web.StreamResponse:
            nonlocal attempts
            if write.verb != "create" and self.target.is_hit_by(write, run.namespace):
                run.has_met_fault, attempts = True, attempts + 1
                if attempts <= _SURE_CONFLICTS:
                    await run.scenario.cluster.journal.catch_up()
                    await _touch(run, self.target, write.name)
            return await forward()

        run.traffic.meddler = overtake
        await race(self.play_plainly(run), self.keep_touching(run))
        run.traffic.meddler = None

    async def keep_touching(self, run: Run) -> NoReturn:
        while True:
            await asyncio.sleep(_TOUCH_SECONDS)
            if run.has_met_fault:
                await _touch(run, self.target)


class Starve(Busy):
    """The cache never has the latest version, so only a live read or a patch can get through."""

    name = "starve"
    is_optional = True

    def sentence(self, step: str) -> str:
        return f"{super().sentence(step)} The operator's watch of it lags by 0.6 s."

    async def play(self, run: Run) -> None:
        plural = self.target.resource.plural or ""
        run.traffic.proxy.delay_watches(plural, 3 * _TOUCH_SECONDS)
        await super().play(run)
        run.traffic.proxy.delay_watches(plural, 0)
