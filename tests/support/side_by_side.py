"""One test out of several cases, so that they share their waiting."""

import asyncio


class Cases(list):
    """`@cases.add` takes an async function, and `await cases.run(...)` calls all at once."""

    def add(self, case):
        self.append(case)
        return case

    async def run(self, *arguments):
        results = await asyncio.gather(*(case(*arguments) for case in self), return_exceptions=True)
        if failures := {
            c.__name__: r
            for c, r in zip(self, results, strict=True)
            if isinstance(r, BaseException)
        }:
            raise BaseExceptionGroup(", ".join(failures), list(failures.values()))
