"""Whether a cluster answers promptly enough for other clusters' reconciles to use it."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from pyinformer._async.backoff import jitter
from pyinformer.client import Client, KubernetesError
from pyinformer.runtime.cluster.terms import Term

log = logging.getLogger("pyinformer.runtime")

_PROBE_SECONDS = 2.0


class Availability:
    """Each period in which the cluster is available is a term. The terms are numbered upwards."""

    def __init__(self, name: str, fence: Callable[[], None] | None) -> None:
        self.problem: str | None = "waiting for its first answer"
        self.number = -1
        self._title = f"the cluster {name!r}"
        self._fence = fence
        self._term: Term | None = None
        self._begun = asyncio.Event()

    def begin(self) -> None:
        self.problem, self._term = None, Term(self._title, self._fence)
        self.number += 1
        begun, self._begun = self._begun, asyncio.Event()
        begun.set()

    async def end(self, timeout: float) -> None:
        if (term := self._term) is not None:
            await term.end(timeout)

    async def term_after(self, last: Term | None) -> Term:
        while self._term is None or self._term is last:
            await self._begun.wait()
        return self._term

    async def probe(self, client: Client, timeout: float) -> NoReturn:
        """Work on a cluster that fails or takes over `timeout` seconds is cancelled at once."""
        while True:
            problem = await _ask(client, timeout)
            if problem is None and self.problem is not None:
                log.info("%s is available", self._title)
                self.begin()
            elif problem is not None and problem != self.problem:
                log.warning("%s is unavailable: %s", self._title, problem)
                self.problem = problem
                await self.end(0)
            await asyncio.sleep(_PROBE_SECONDS * jitter.uniform(0.8, 1))


async def _ask(client: Client, timeout: float) -> str | None:
    try:
        async with asyncio.timeout(timeout):
            await client.request("GET", "/readyz")
    except KubernetesError as error:
        return str(error).partition("\n")[0]
    except TimeoutError:
        return f"its API server did not answer within {timeout:g} s"
    return None
