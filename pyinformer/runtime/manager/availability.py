"""Whether a cluster answers promptly enough for other clusters' reconciles to use it."""

import asyncio
import logging
from typing import NoReturn

from pyinformer._async.backoff import jitter
from pyinformer.client import Client, KubernetesError
from pyinformer.runtime.cluster.gates import Switch, Term

log = logging.getLogger("pyinformer.runtime")

_PROBE_SECONDS = 2.0


class Availability(Switch):
    """A gate that has a term for each period in which the cluster is available."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.problem: str | None = "waiting for its first answer"
        self._title = f"the cluster {name!r}"

    async def end(self, timeout: float) -> None:
        for term in self.permit.terms if self.permit else ():
            await term.end(timeout)

    async def probe(self, client: Client, timeout: float) -> NoReturn:
        """Work on a cluster that fails or takes over `timeout` seconds is cancelled at once."""
        while True:
            problem = await _ask(client, timeout)
            if problem is None and self.problem is not None:
                log.info("%s is available", self._title)
                self.problem = None
                self.open(Term(self._title))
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
