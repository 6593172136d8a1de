"""Running one reconcile, with nothing else going on."""

from dataclasses import dataclass, field

from pyinformer.api import Resource
from pyinformer.api.kinds import object_key, same_kind
from pyinformer.client import Client
from pyinformer.client.writes import Verb, Write
from pyinformer.runtime import Manager
from pyinformer.runtime.cluster.gates import next_moment
from pyinformer.runtime.controller.declaring.controller import AddedController
from pyinformer.runtime.manager import idle
from pyinformer.runtime.manager.spec import ManagerSpec

_SYNC_SECONDS = 30


@dataclass(frozen=True)
class ReconcileWrite:
    """One write of a reconcile. As text it reads `replace Web shop/front (status)`."""

    verb: Verb
    """An apply is a "patch"."""
    kind: str
    namespace: str
    name: str
    subresource: str | None
    result: Resource | None = field(repr=False)
    """What the server answered with. It is None for a deletion, and for a write that failed."""
    error: BaseException | None
    """Why the write failed, if the reconcile has caught that."""

    def __str__(self) -> str:
        text = f"{self.verb} {self.kind} {object_key(self.namespace, self.name)}"
        if self.subresource:
            text += f" ({self.subresource})"
        return text if self.error is None else f"{text}: {type(self.error).__name__}"


def _choose(spec: ManagerSpec, obj: Resource, name: str | None) -> AddedController:
    kind = obj.resource_type
    if name is not None:
        spec.check_controller(name)
    fitting = {
        each: added
        for each, added in spec.controllers.items()
        if name in (None, each) and same_kind(added.controller.kind.resource_type, kind)
    }
    if len(fitting) > 1:
        raise LookupError(f"{', '.join(fitting)} all reconcile {kind.kind}; pass controller=")
    if not fitting:
        which = "" if name is None else f" {name!r}"
        raise LookupError(f"the manager {spec.name!r} has no controller{which} for {kind.kind}")
    return next(iter(fitting.values()))


def _changes(writes: list[Write], versions: set[tuple[str, str]]) -> list[ReconcileWrite]:
    """Leaves out each write whose reply is one of `versions`, which were there before."""
    found = []
    for write in writes:
        if (reply := write.reply) is not None and reply.resource_version:
            if (reply.uid, reply.resource_version) in versions:
                continue
            versions.add((reply.uid, reply.resource_version))
        name = write.name or (reply.name if reply is not None else "")  # It may be generated.
        target = write.resource_type.kind, write.namespace, name, write.subresource
        found.append(ReconcileWrite(write.verb, *target, reply, write.error))
    return found


async def reconcile_once(
    client: Client, manager: Manager, obj: Resource, *, controller: str | None = None
) -> list[ReconcileWrite]:
    """Reconcile `obj`, as the server has it now, and return the writes or raise the error.

    The manager must not be running. Its lifespans are open meanwhile, and nothing else of it
    runs. A write that leaves a cached object as it was is not listed, so an empty list means that
    the object has settled. `controller` chooses among several for one kind.
    """
    __tracebackhide__ = True
    spec = manager.spec
    added = _choose(spec, obj, controller)
    if manager.problems() != ["not running"]:
        raise RuntimeError(f"the manager {spec.name!r} is running, so it reconciles by itself")
    async with idle.cluster_of(spec, client, spec.lifespans) as cluster:
        runner = idle.runner_of(spec, added, cluster)
        await runner.services.wait_for_sync(_SYNC_SECONDS)
        await cluster.catch_up(runner.services.informers, next_moment())
        cluster.host.spawn(runner.services.recorder.run, "the Events")
        cached = (each for informer in cluster.informers.values() for each in informer.store.list())
        versions = {(each.uid, each.resource_version) for each in cached}
        reconcile, error = await idle.reconcile(runner, obj.key)
        await runner.finish()
    changes = _changes(reconcile.work.writes, versions)
    if error is not None:
        error.add_note(f"The reconcile's writes: {', '.join(map(str, changes)) or 'none'}")
        raise error
    return changes
