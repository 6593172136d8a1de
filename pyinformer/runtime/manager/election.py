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
from pyinformer.runtime.checks import check_namespace
from pyinformer.runtime.observe.stalls import StallMonitor
from pyinformer.runtime.settings import utc_now

log = logging.getLogger("pyinformer.election")

_NO_ANSWER = "the server did not answer in time"
_HASTE = 4
"""After a failed renewal, the next comes this many times sooner."""
_MARGIN = 0.2
"""The part of the time between the renew deadline and the Lease's expiry that is never used."""


class LeadershipLost(KubernetesError):
    """The Lease could not be renewed in time, or someone else has it."""


@dataclass(frozen=True)
class LeaderElection:
    """Which Lease the copies of a manager contend for, and how. Times are in seconds.

    `name` defaults to the manager's, `namespace` to the client's, and `identity` to the host
    name and a random suffix. The leader renews every `retry_period`, and stops working when it has
    tried for `renew_deadline` in vain. Others take over after `lease_duration` without a renewal,
    and the leader always stops before that.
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
        self._attempted_at = -math.inf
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

    async def try_once(self, timeout: float) -> None:
        with suppress(TimeoutError, Invalid):  # `acquire` reports an invalid Lease.
            async with asyncio.timeout(timeout):
                await self._attempt()

    async def acquire(self) -> None:
        log.info("contending for %s as %s", self._title, self._identity)
        while not (self.is_leading or (await self._attempt() and self.is_leading)):
            await asyncio.sleep(self._settings.retry_period * jitter.uniform(1, 1.2))
        log.info("acquired %s", self._title)

    async def hold(self) -> NoReturn:
        """Renew for as long as that works, then raise `LeadershipLost`."""
        pause = period = self._settings.retry_period
        is_waiting = False
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._deadline) as limit:
                while self._holder == self._identity:
                    await asyncio.sleep(self._attempted_at + pause - self._clock())
                    # After a frozen process, a late renewal must not pass for an unbroken term.
                    if not self.is_leading:
                        break
                    is_waiting = True
                    if is_renewed := await self._attempt():
                        limit.reschedule(self._deadline)
                    is_waiting, pause = False, period if is_renewed else period / _HASTE
        was_held_up = self._clock() > self._deadline + period
        self._deadline = -math.inf
        if self._holder != self._identity:
            raise LeadershipLost(f"lost {self._title} to {self._holder or 'no one'}")
        reason = self.problem or (is_waiting and not was_held_up and _NO_ANSWER)
        raise LeadershipLost(
            f"lost {self._title}: not renewed in {self._settings.renew_deadline:g} s "
            f"({reason or 'this process was held up'})"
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
        self._attempted_at, problem, won = self._clock(), None, False
        if stall := self._stalls.problem:
            self.problem = stall
            return False
        try:
            async with asyncio.timeout(self._timeout):
                won = await self._claim()
        except (Conflict, AlreadyExists) as error:
            problem = f"{self._title}: {error}" if self.is_leading else None
        except (KubernetesError, DecodeError, TimeoutError) as error:
            if isinstance(error, Invalid) and not self.is_leading:
                raise  # The Lease's name is invalid, say, which no retry can mend.
            problem = f"{self._title}: {str(error) or _NO_ANSWER}"
            if problem != self.problem:
                log.warning("cannot get %s", problem)
        self.problem = problem
        if won:
            self._deadline = self._end_of_term()
        return won

    def _end_of_term(self) -> float:
        """As in client-go, the renew deadline counts from when the next renewal is due.

        But others may have seen the write as soon as it was sent, and wait for the Lease's duration
        from then. The term always ends somewhat before that.
        """
        times = self._settings
        margin = (times.lease_duration - times.renew_deadline) * _MARGIN
        safe = self._attempted_at + times.lease_duration - margin
        return min(self._clock() + times.retry_period + times.renew_deadline, safe)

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
