"""Jobs, whose pods run until an action ends them."""

from batch_objects import TRACKING, job, on_exit
from kcm_controllers.common.pods import has_finished
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import Pod
from tests.comparison import templates
from tests.comparison.area import Area
from tests.comparison.areas.pods import end, flip_readiness, is_running
from tests.comparison.templates import ON_ONE_NODE, some_of
from waiting import eventually

_POLICY = {"rules": [on_exit("Ignore", 2), on_exit("FailJob", 3)]}


async def create(user):
    name = user.free_name(Job, "work")
    spec = {"parallelism": user.choose(1, 2, 3)} | some_of(
        user,
        backoffLimit=[0, 1, 2],
        podFailurePolicy=[_POLICY],
        podReplacementPolicy=["Failed"],
        suspend=[False, True],
        ttlSecondsAfterFinished=[0, 3600],
    )
    if user.choose(0, 1):
        spec |= {"completionMode": "Indexed", "completions": user.choose(2, 3, 5)} | some_of(
            user,
            backoffLimitPerIndex=[0, 1],
            successPolicy=[
                {"rules": [{"succeededIndexes": "1"}]},
                {"rules": [{"succeededCount": 2}]},
            ],
        )
    else:
        spec |= some_of(user, completions=[1, 3, 5])
    return await user.create(job(name, template=ON_ONE_NODE, **spec), spec)


async def succeed(user):
    return await end(user, user.pick(Pod, where=is_running), 0)


async def fail(user):
    return await end(user, user.pick(Pod, where=is_running), user.choose(1, 1, 2, 2, 3))


def _is_unfinished(each):
    return not {"Complete", "Failed"} & {condition.type for condition in each.status.conditions}


async def suspend(user):
    chosen = user.pick(Job, where=lambda each: _is_unfinished(each) and not each.spec.suspend)
    return await user.patch(chosen, spec={"suspend": True})


async def resume(user):
    chosen = user.pick(Job, where=lambda each: each.spec.suspend)
    return await user.patch(chosen, spec={"suspend": False})


async def set_parallelism(user):
    """Which pods a lower one stops depends on their age, which matters if they have indexes."""
    chosen = user.pick(Job, where=_is_unfinished)
    least = chosen.spec.parallelism if chosen.spec.completion_mode == "Indexed" else 0
    return await user.patch(chosen, spec={"parallelism": user.choose(0, *range(least, 5))})


async def clear_away(user):
    return await user.delete(user.pick(Job, where=lambda each: not _is_unfinished(each)))


async def _pulse(ns, number):
    """Each pulse has a new Job, since a server before 1.34.2 lets a Job be resumed only once."""
    probe = await ns.create(job(f"pulse-{number}", parallelism=0, suspend=True))
    await eventually(lambda: ns.condition(probe, "Suspended"), timeout=120)
    await ns.delete(probe)


def _is_being_counted(obj):
    if isinstance(obj, Pod):
        return has_finished(obj) and TRACKING in obj.metadata.finalizers
    return isinstance(obj, Job) and obj.status.terminating


AREA = Area(
    controllers=["job", "ttl-after-finished"],
    kinds=[Job],
    actions={
        create: 20,
        succeed: 5,
        fail: 5,
        suspend: 1,
        resume: 5,
        set_parallelism: 2,
        flip_readiness: 1,
        templates.delete(Job): 0.5,
        clear_away: 5,
    },
    pulse=_pulse,
    is_busy=_is_being_counted,
)
