"""Playing the steps once, with a namespace, a proxy and an operator of the run's own."""

import asyncio
import math
import traceback
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pyinformer._async.race import race
from pyinformer.api import ResourceType
from pyinformer.api.core.v1 import Service
from pyinformer.client import AlreadyExists, ApiError, Client, Conflict
from pyinformer.client.writes import Write as StepWrite
from pyinformer.testing.faults.proxy import FaultProxy
from pyinformer.testing.logged_failures import missing_permission
from pyinformer.testing.namespaces import create_namespace
from pyinformer.testing.perturbation.activity import TICK, Activity
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.history import History
from pyinformer.testing.perturbation.journal import Change
from pyinformer.testing.perturbation.objects import Kind, kind_of, name_of, namespace_of
from pyinformer.testing.perturbation.operators import Launch, Operator
from pyinformer.testing.perturbation.reference import Reference
from pyinformer.testing.perturbation.report import Deviation, indented, log_tail
from pyinformer.testing.perturbation.states import Path
from pyinformer.testing.perturbation.supervisor import OperatorFailed, Supervisor
from pyinformer.testing.perturbation.traffic import Traffic, Write, is_plumbing

Step = Callable[[Client, str], Awaitable[object]]

MOMENT = 0.1
_BEFORE_HURRYING = 0.3
_MOST_OBJECTS = 2000
_DENIALS = 3
_EXITS = 5
_WRITES_SHOWN = 12


class Inconclusive(Exception):
    """A step lost a race or met a webhook that was down, which says nothing of the operator."""


@dataclass
class Scenario:
    """What all runs share. The calm runs teach it the fields that have defaults."""

    cluster: Cluster
    operator: Operator
    steps: Sequence[Step]
    watches: set[ResourceType] = field(default_factory=set)
    """The operator opens these at its start."""
    objects_at_start: int = 0
    """This many objects appear in a run's namespace before the first step, which may need them."""
    restless: set[tuple[Kind, Path]] = field(default_factory=set)
    step_seconds: float = 0

    def title(self, step: int) -> str:
        function = self.steps[step]
        name = getattr(getattr(function, "func", function), "__name__", "<")
        return f"step {step + 1}" + ("" if name.startswith("<") else f" ({name})")


@dataclass
class StepRecord:
    writes: list[Write] = field(default_factory=list)
    own_writes: list[StepWrite] = field(default_factory=list)
    changed: set[Kind] = field(default_factory=set)
    watched: set[ResourceType] = field(default_factory=set)


class Run:
    """Beside others, it has only its namespace, and theirs are `hidden`. Alone, it has all.

    A step has settled after `quiet` seconds of silence. A run with a `reference` waits for that
    state instead, and gives up after `patience` seconds of silence.
    """

    traffic: Traffic
    supervisor: Supervisor

    def __init__(
        self,
        scenario: Scenario,
        namespace: str,
        hidden: Collection[str],
        quiet: float,
        reference: Callable[[], Reference] | None = None,
        patience: float | None = None,
    ) -> None:
        self.scenario, self.namespace, self.quiet = scenario, namespace, quiet
        self._hidden, self._reference = hidden, reference
        self.patience = patience or scenario.operator.patience
        self.activity = Activity(scenario.restless)
        self.history = History(namespace)
        self.checkpoints: list[History] = []
        self.records = [StepRecord()]
        """The first is of the operator's start, and each step adds one."""
        self.has_met_fault = self._is_over = False
        self._at = 0
        self._log = scenario.cluster.plane.directory / f"operator-{uuid.uuid4().hex[:8]}.log"

    async def perform(self, script: Callable[["Run"], Awaitable[None]]) -> None:
        """Starts the operator, awaits `script(run)`, and undoes all that the run has changed."""
        cluster, operator = self.scenario.cluster, self.scenario.operator
        cluster.journal.listeners.append(self._note)
        try:
            await create_namespace(cluster.admin, self.namespace)
            async with FaultProxy(cluster.plane, log_size=0) as proxy:
                kubeconfig = await asyncio.to_thread(operator.kubeconfig, proxy)
                self.traffic = Traffic(cluster, proxy, self.activity, self.namespace, self._hidden)
                self.supervisor = Supervisor(
                    operator,
                    Launch(kubeconfig, self.namespace, self._log),
                    cluster.admin,
                    self.traffic,
                    self.activity,
                    self.scenario.watches,
                    exits=0 if self._reference is None else _EXITS,
                )
                try:
                    await race(self.supervisor.run(), self._start_and(script))
                except OperatorFailed as failure:
                    raise Deviation(self._at, [str(failure)]) from None
        except (Deviation, Inconclusive) as error:
            if isinstance(error, Deviation):
                error.evidence = await self.evidence()
            await self._undo()
            raise
        else:
            await self._undo()
        finally:
            cluster.journal.listeners.remove(self._note)

    async def _start_and(self, script: Callable[["Run"], Awaitable[None]]) -> None:
        await self.rest(MOMENT if self.scenario.watches else self.quiet)
        while self._lacks_start_objects() and self.activity.silence < self.patience - TICK:
            await self._silence(self.patience, self.activity.news)
            await self.rest(MOMENT)
        self.history = self.history.after_start()
        self.activity.longest_pause = 0
        self.checkpoint()
        await script(self)

    def _lacks_start_objects(self) -> bool:
        return len(self.history.after_start().objects) < self.scenario.objects_at_start

    def _note(self, change: Change) -> None:
        kind, namespace = kind_of(change.subject), namespace_of(change.subject)
        is_anothers = bool(self._hidden) or namespace in self.scenario.cluster.namespaces
        if namespace != self.namespace and is_anothers:
            return
        if not is_plumbing(kind, namespace, self.namespace):
            self.history.note(change)
            if not self._is_over:
                self.activity.note(change)
                self.records[-1].changed.add(kind)

    async def act(self, step: int, relent: Callable[[], object] = lambda: None) -> None:
        """Calls the step. If that seems to wait for the operator, `relent` ends the fault."""
        self._at, record = step + 1, StepRecord()
        self.records.append(record)
        self.traffic.writes = record.writes
        self.activity.begin_step()
        client = self.scenario.cluster.admin.derive().with_hooks(observer=record.own_writes.append)
        self.supervisor.busy += 1
        try:
            error = await race(self._call(step, client), self._attend(relent))
        finally:
            self.supervisor.busy -= 1
        if self._reference is None:
            self.scenario.step_seconds = max(self.scenario.step_seconds, self.activity.elapsed)
        self.activity.elapsed = 0
        self.activity.stir("the step ended")
        if error is None:
            return
        if self._reference is not None and _is_bad_luck(error):
            raise Inconclusive(f"{self.scenario.title(step)} raised {error!r}") from error
        said = "".join(traceback.format_exception_only(error)).strip()
        line = f"{self.scenario.title(step)} raised {said}"
        raise Deviation(self._at, [line], is_lasting=False) from error

    async def _call(self, step: int, client: Client) -> BaseException | None:
        try:
            await self.scenario.steps[step](client, self.namespace)
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise
        except BaseException as error:  # pytest's own failures are no `Exception`.
            return error
        return None

    async def _attend(self, relent: Callable[[], object]) -> BaseException:
        """A step may wait for the operator, whose timers must then be hurried as ever."""
        await self._silence(max(self.quiet, 0.5))
        relent()
        limit = math.inf if self._reference is None else self.patience + self.scenario.step_seconds
        while self.activity.silence < limit:
            await self.rest(_BEFORE_HURRYING, limit=math.inf)
            await self._silence(limit, unless_news_after=self.activity.news)
        return TimeoutError(f"it was still waiting after {limit:.0f} s of silence")

    async def _silence(self, seconds: float, unless_news_after: int | None = None) -> None:
        while self.activity.silence < seconds - TICK / 2:
            if unless_news_after not in (None, self.activity.news):
                return
            await asyncio.sleep(TICK / 2)

    async def rest(
        self, quiet: float, *, hurry: bool = True, timers: bool = False, limit: float | None = None
    ) -> None:
        """Waits until the operator has no work and nothing new has happened for `quiet` seconds.

        With `timers`, it also waits out those that end within the patience, since an operator that
        looks at the clock cannot be hurried.
        """
        patience = self.scenario.operator.patience
        limit = limit or max(60, 8 * patience)
        while True:
            news = self.activity.news
            await self._silence(min(quiet, _BEFORE_HURRYING), news)
            if news == self.activity.news:
                work = self.supervisor.finish_work(hurry)
                left = await race(work, self._silence(patience, news)) or []
                due = [self.activity.silence + each + 0.5 for each in left if each <= patience]
                await self._silence(max([quiet, *due]) if timers else quiet, news)
                await self.scenario.cluster.journal.catch_up()
            if news == self.activity.news and not self.traffic.is_cut_off:
                return
            if self.activity.elapsed > limit or len(self.history.created) > _MOST_OBJECTS:
                made, latest = len(self.history.created), self.activity.latest
                line = (
                    f"it never settles: {made} objects were made, and the latest news is {latest}"
                )
                raise Deviation(self._at, [line])
            await asyncio.sleep(TICK / 2)

    def checkpoint(self) -> None:
        record = self.records[-1]
        record.watched = set(+self.traffic.watches)
        self._note_kinds()
        self.checkpoints.append(saved := self.history.copy())
        saved.restless = [(obj, path) for (_, path), obj in self.activity.restless.items()]
        for message, count in self.traffic.denials.items():
            if count >= _DENIALS and self._reference is None:
                raise Deviation(self._at, [message, *filter(None, [missing_permission(message)])])

    def _note_kinds(self) -> None:
        for record in self.records[1:]:
            self.history.kinds |= {write.kind for write in record.writes}
            own = (write.resource_type for write in record.own_writes)
            self.history.kinds |= {Kind(each.group, each.kind) for each in own}

    async def expect(self, at: int, quiet: float) -> None:
        """Waits for the calm state after that many steps, and for it to last `quiet` seconds."""
        assert self._reference is not None
        earlier, hurried_at = self.checkpoints[-1], -1
        while True:
            # Hurrying again and again would use up an operator's retries.
            await self.rest(quiet, hurry=hurried_at != self.activity.news)
            hurried_at = self.activity.news
            self._note_kinds()
            found = self._reference().differences(at, self.history, earlier)
            if not found.lines:
                return self.checkpoint()
            is_lasting = found.lasting and self.history.restored is None
            if is_lasting or self.activity.silence >= self.patience - TICK:
                deviation = Deviation(at, found.lines, is_lasting=bool(found.lasting))
                deviation.state = self.history.copy(), earlier
                raise deviation
            # Repeats are not news, but one of them may bring the calm state, so look again.
            longer = min(self.patience, self.activity.silence + 1)
            await self._silence(longer, self.activity.news)

    async def evidence(self) -> str:
        writes = [write for record in self.records[1:] for write in record.writes]
        lines = [f"{write}: {write.status or 'no answer'}" for write in writes[-_WRITES_SHOWN:]]
        shown = f"The operator's last writes:\n{indented(lines)}\n" if lines else ""
        return shown + await log_tail(self._log)

    async def _undo(self) -> None:
        cluster, self._is_over = self.scenario.cluster, True
        await self.supervisor.release_leases()
        await cluster.journal.catch_up()
        self._note_kinds()
        for obj in list(self.history.created):
            if kind_of(obj) == ("", "Service"):
                await _release_addresses(cluster.admin, namespace_of(obj), name_of(obj))
        undone: dict[str, bytes | None] = {}
        while left := {
            key: change.old_bytes
            for key, change in self.history.first_changes.items()
            if key not in undone
            and (change.old_bytes is None or kind_of(change.subject) in self.history.kinds)
        }:
            await cluster.journal.write(left)
            await cluster.journal.catch_up()
            undone |= left


def _is_bad_luck(error: BaseException) -> bool:
    if isinstance(error, Conflict):
        return not isinstance(error, AlreadyExists)
    return isinstance(error, ApiError) and "failed calling webhook" in str(error)


async def _release_addresses(admin: Client, namespace: str, name: str) -> None:
    """Only the API server gives a Service's address and ports back."""
    with suppress(ApiError):
        await admin.patch(Service, name, {"metadata": {"finalizers": None}}, namespace=namespace)
        await admin.delete(Service, name, namespace=namespace)
