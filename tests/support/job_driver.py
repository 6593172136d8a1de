"""Playing the part of one Job's pods, and following its status."""

from batch_objects import INDEX, TRACKING, ago, exited
from driver import Driver
from pyinformer.api.core.v1 import Pod
from sandbox import becomes

COMPLETIONS_REACHED = "CompletionsReached", "Reached expected number of succeeded pods"
BACKOFF_LIMIT = "BackoffLimitExceeded", "Job has reached the specified backoff limit"


class JobRun(Driver):
    source = "job-controller"

    async def pods(self):
        """Those that are being deleted too."""
        uid = self.obj.uid
        return [
            p for p in await self.ns.list(Pod) if p.controller_ref and p.controller_ref.uid == uid
        ]

    async def tracked(self):
        return {pod.name for pod in await self.pods() if TRACKING in pod.metadata.finalizers}

    async def running(self, count):
        """Wait for so many running pods, and give them in the order of their indexes."""
        found = []

        async def look():
            found[:] = [p for p in await self.ns.children(self.obj) if p.status.phase == "Running"]
            return len(found)

        await becomes(look, count)
        return sorted(found, key=lambda pod: int(pod.metadata.annotations.get(INDEX, 0)))

    async def end(self, pod, code=0, seconds_ago=3600, **status):
        """By default it ended so long ago that any back-off is over."""
        await self.ns.patch(pod, status={**exited(code, ago(seconds_ago)), **status})

    async def counts(self):
        """The status without its times, conditions, zeros and empty members."""
        status = (await self.status()).to_dict()
        hidden = "conditions", "startTime", "completionTime"
        return {name: value for name, value in status.items() if value and name not in hidden}

    async def reports(self, **counts):
        await becomes(self.counts, counts)

    async def _ends(self, types, why, counts):
        async def verdicts():
            return [item for item in (await self.conditions()).items() if item[0] != "Suspended"]

        await becomes(verdicts, [(type, ("True", *why)) for type in types])
        assert await self.counts() == counts
        assert await self.tracked() == set()
        return await self.status()

    async def completes(self, why=COMPLETIONS_REACHED, **counts):
        status = await self._ends(["SuccessCriteriaMet", "Complete"], why, counts)
        assert status.completion_time
        await self.has_event("Normal", "Completed", "Job completed")

    async def fails(self, why=BACKOFF_LIMIT, **counts):
        status = await self._ends(["FailureTarget", "Failed"], why, counts)
        assert status.completion_time is None
        await self.has_event("Warning", *why)
