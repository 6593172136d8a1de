"""Leader election on a Lease, which client-go's candidates can contend for too."""

import asyncio
import logging
import math
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn

from pyinformer._async.backoff import jitter
from pyinformer.api import DecodeError
from pyinformer.api.coordination.v1 import Lease, LeaseSpec
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import AlreadyExists, Client, Conflict, Invalid, KubernetesError, NotFound
from pyinformer.client.paths import segment
from pyinformer.runtime.cluster.events import utc_now
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.settings import check_namespace

log = logging.getLogger("pyinformer.election")


class LeadershipLost(KubernetesError):
    """The Lease could not be renewed in time, or someone else has it."""


@dataclass(frozen=True)
class LeaderElection:
    """Which Lease the copies of a manager contend for, and how. Times are in seconds.

    `name` defaults to the manager's, `namespace` to the client's, and `identity` to the host
    name and a random suffix. The leader renews every `retry_period`, and stops working when its
    last renewal is `renew_deadline` old. Others take over after `lease_duration` without one.
    """

    name: str | None = None
    _: KW_ONLY
    namespace: str | None = None
    identity: str | None = None
    lease_duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2

    def __post_init__(self) -> None:
        if not 0 < self.retry_period < self.renew_deadline < self.lease_duration < 2**31 - 1:
            raise ValueError(
                "leader election needs 0 < retry period < renew deadline < lease duration"
            )
        check_namespace(self.namespace)
        for what, value in ("Lease name", self.name), ("namespace", self.namespace):
            if value:
                segment(value, what)


class LeaderElector:
    """Campaigns once, with only `get`, `create` and `update`, as the stock roles demand.

    No timestamp in the Lease is ever compared with a clock: it has expired once it has been seen
    unchanged for its duration, on the monotonic clock.

    Its coroutines run on the side loop, which `client` belongs to. `fence` and the properties
    serve any thread. While `stalls` reports a problem, it neither takes nor renews the Lease.
    """

    def __init__(
        self, client: Client, settings: LeaderElection, default_name: str, stalls: StallMonitor
    ) -> None:
        self._client = client
        self._stalls = stalls
        self._settings = settings
        self.name = settings.name or default_name
        self._namespace = settings.namespace or client.namespace
        self._title = f"the Lease {self._namespace}/{self.name}"
        self._identity = settings.identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self._clock = time.monotonic
        # With half the deadline, a request that hangs leaves time for another.
        self._timeout = settings.renew_deadline / 2
        self._seen: Lease | None = None
        self._seen_since = self._deadline = -math.inf
        self._has_claimed = False
        self.problem: str | None = None
        """Why the last attempt failed. It is None if someone else merely holds the Lease."""

    @property
    def is_leading(self) -> bool:
        return self._clock() < self._deadline

    def fence(self) -> None:
        """Raises once the Lease's deadline has passed. The client calls it before each write.

        This works even when the loop has been blocked, and no timer has had its turn.
        """
        if not self.is_leading:
            raise LeadershipLost(f"no write is sent without {self._title}")

    async def acquire(self) -> None:
        log.info("contending for %s as %s", self._title, self._identity)
        while not (await self._attempt() and self.is_leading):
            await asyncio.sleep(self._settings.retry_period * jitter.uniform(1, 1.2))
        log.info("acquired %s", self._title)

    async def hold(self) -> NoReturn:
        """Renew for as long as that works, then raise `LeadershipLost`."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline) as limit:
                while self._holder == self._identity:
                    await asyncio.sleep(self._settings.retry_period)
                    # After a frozen process, a late renewal must not pass for an unbroken term.
                    if self.is_leading and await self._attempt():
                        limit.reschedule(self._deadline)
        self._deadline = -math.inf
        if self._holder != self._identity:
            raise LeadershipLost(f"lost {self._title} to {self._holder or 'no one'}")
        reason = self.problem or "this process was held up"
        raise LeadershipLost(
            f"lost {self._title}: not renewed in {self._settings.renew_deadline:g} s ({reason})"
        )

    async def release(self) -> None:
        """Let another take over at once. Call it only when all work has ended."""
        self._deadline = -math.inf
        if not self._has_claimed:
            return
        try:
            async with asyncio.timeout(self._timeout):
                while (lease := await self._read()) and self._holder == self._identity:
                    # The server refuses a duration of 0.
                    spec = lease.spec.replace(holder_identity="", lease_duration_seconds=1)
                    with suppress(Conflict):  # A renewal that was cancelled may land late.
                        self._observe(await self._client.replace(lease.replace(spec=spec)))
                        log.info("released %s", self._title)
                        return
        except (KubernetesError, DecodeError, TimeoutError) as error:
            log.warning("%s is left to expire: %s", self._title, str(error) or "no answer")

    @property
    def _holder(self) -> str:
        return (self._seen and self._seen.spec.holder_identity) or ""

    def _observe(self, lease: Lease) -> None:
        if self._seen is None or lease.spec != self._seen.spec:
            self._seen_since = self._clock()
        holder, self._seen = self._holder, lease
        if self._holder not in (holder, self._identity, ""):
            log.info("%s is held by %s", self._title, self._holder)

    async def _read(self) -> Lease | None:
        try:
            lease = await self._client.get(Lease, self.name, namespace=self._namespace)
        except NotFound:
            return None
        self._observe(lease)
        return lease

    async def _attempt(self) -> bool:
        if stall := self._stalls.problem:
            self.problem = stall
            return False
        # Others may see the write at any time after it is sent, so the term counts from before.
        began, problem, won = self._clock(), None, False
        try:
            async with asyncio.timeout(self._timeout):
                won = await self._claim()
        except (Conflict, AlreadyExists):
            pass
        except (KubernetesError, DecodeError, TimeoutError) as error:
            if isinstance(error, Invalid) and not self.is_leading:
                raise  # The Lease's name is invalid, say, which no retry can mend.
            problem = f"{self._title}: {str(error) or 'the server did not answer in time'}"
            if problem != self.problem:
                log.warning("cannot get %s", problem)
        self.problem = problem
        if won:
            self._deadline = began + self._settings.renew_deadline
        return won

    async def _claim(self) -> bool:
        if self._seen is not None and self._holder == self._identity:
            with suppress(Conflict, NotFound):  # A leader need not read first.
                self._observe(await self._client.replace(self._claimed(self._seen)))
                return True
        lease = await self._read()
        # If the Lease was deleted, its last holder is still at work until it finds out.
        if self._seen is not None and self._holder not in ("", self._identity):
            duration = self._seen.spec.lease_duration_seconds or self._settings.lease_duration
            if self._clock() < self._seen_since + duration:
                return False
        self._has_claimed = True
        if lease is None:
            blank = Lease(metadata=ObjectMeta(name=self.name, namespace=self._namespace))
            self._observe(await self._client.create(self._claimed(blank)))
        else:
            self._observe(await self._client.replace(self._claimed(lease)))
        return True

    def _claimed(self, lease: Lease) -> Lease:
        now, spec = utc_now(), lease.spec or LeaseSpec()
        if spec.holder_identity != self._identity:
            transitions = (spec.lease_transitions or 0) + 1 if lease.uid else 0
            spec = spec.replace(
                holder_identity=self._identity, acquire_time=now, lease_transitions=transitions
            )
        duration = math.ceil(self._settings.lease_duration)
        return lease.replace(spec=spec.replace(renew_time=now, lease_duration_seconds=duration))
