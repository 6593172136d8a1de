"""The plans that delete an owner, as `kubectl delete --cascade=orphan` or Argo CD would.

A calm run could do the same harm, so these are judged by what the two policies promise.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from pyinformer.api import ResourceType, Unstructured
from pyinformer.client import ApiError
from pyinformer.testing.perturbation.journal import Change
from pyinformer.testing.perturbation.objects import (
    Json,
    Kind,
    is_owned_by,
    kind_of,
    name_of,
    uid_of,
)
from pyinformer.testing.perturbation.plans import Plan, held_back
from pyinformer.testing.perturbation.report import Deviation
from pyinformer.testing.perturbation.run import Run
from pyinformer.testing.perturbation.states import Naming, Title

_COLLECTORS_FINALIZERS = {"orphan", "foregroundDeletion"}


def _stem(obj: Json) -> tuple[Kind, str]:
    return kind_of(obj), obj["metadata"].get("generateName") or name_of(obj)


@dataclass(frozen=True)
class DeleteOwner(Plan):
    """Only children of the `kinds` that the operator writes are its to answer for."""

    resource: ResourceType
    owner: Title
    naming: Naming
    kinds: frozenset[Kind]
    policy: Literal["Orphan", "Foreground"]
    is_unseen: bool

    @property
    def name(self) -> str:
        return self.policy.lower() + ("-unseen" if self.is_unseen else "")

    @property
    def detail(self) -> str:
        return f"{self.resource.plural}/{self.owner.name}"

    def sentence(self, step: str) -> str:
        how = "so as to orphan its children" if self.policy == "Orphan" else "in the foreground"
        lag = f", while the operator's watch of {self.resource.plural} is behind"
        return f"After {step}, {self.owner} is deleted {how}{lag if self.is_unseen else ''}."

    async def script(self, run: Run) -> None:
        await self.lead_up(run)
        await self.play(run)

    async def play(self, run: Run) -> None:
        await self.play_plainly(run)
        titles, objects = self.naming.titles_in(run.history), dict(run.history.objects)
        key = next((key for key, obj in objects.items() if titles[uid_of(obj)] == self.owner), None)
        if key is None:
            return
        owner = objects[key]
        children = [
            obj
            for obj in objects.values()
            if is_owned_by(obj, owner) and kind_of(obj) in self.kinds
        ]
        harm: dict[str, None] = {}
        made = len(run.history.created)

        def judge(change: Change) -> None:
            for child in (each for each in children if uid_of(each) == uid_of(change.subject)):
                if change.new is None:
                    harm[f"{titles[uid_of(child)]} was deleted"] = None
                elif is_owned_by(change.new, owner) and not is_owned_by(change.old or child, owner):
                    harm[f"{titles[uid_of(child)]} was adopted again, and so is garbage"] = None

        listeners = run.scenario.cluster.journal.listeners
        listeners.append(listener := judge if self.policy == "Orphan" else lambda _: None)
        try:
            run.has_met_fault = await self._delete_and_wait(run, key)
        finally:
            listeners.remove(listener)
        again = set(map(_stem, run.history.created[made:]))
        for child in (each for each in children if _stem(each) in again):
            harm[f"{titles[uid_of(child)]} was made again"] = None
        if harm:
            deviation = Deviation(self.step + 1, list(harm))
            deviation.when = "Then"
            raise deviation

    async def _delete_and_wait(self, run: Run, key: str) -> bool:
        run.activity.begin_step()
        with held_back(run, self.resource) if self.is_unseen else nullcontext():
            if not await self._delete(run, run.history.objects[key]):
                return False
            await self._await_collector(run, key)
        await self._await_collector(run, key)
        return True

    async def _delete(self, run: Run, owner: Json) -> bool:
        kind = Unstructured.of(self.resource.api_version, self.resource.kind)
        namespace = owner["metadata"].get("namespace")
        try:
            await run.scenario.cluster.admin.delete(
                kind, name_of(owner), namespace=namespace, propagation=self.policy
            )
        except ApiError:  # A webhook may protect the owner.
            return False
        return True

    async def _await_collector(self, run: Run, key: str) -> None:
        """A child that lingers keeps the collector from finishing, which is no fault."""
        await run.rest(run.quiet)
        owner = run.history.objects.get(key)
        if owner and _COLLECTORS_FINALIZERS.intersection(owner["metadata"].get("finalizers", ())):
            await run.rest(run.patience / 2)
