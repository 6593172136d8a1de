"""A reflector's backoff after failures, and the warnings that it logs about them."""

import logging
import math

from pyinformer._async.backoff import jittered_backoff
from pyinformer.client import Gone, TooManyRequests, TransportError

log = logging.getLogger("pyinformer.cache")

_FIRST_BACKOFF = 0.8
_LONGEST_BACKOFF = 30.0
# Trying a server that cannot be reached costs it nothing, and it is wanted as soon as it is back.
_LONGEST_WITHOUT_ANSWER = 4.0


class Retries:
    """Counts the failures since a watch last made progress. Each cause gets one warning."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.failures = 0
        self._expired = self._was_unanswered = False
        self._warned: set[tuple[type, int]] = set()

    def failed(self, error: Exception) -> float:
        """Count a failure, and return the seconds to wait."""
        is_unanswered = isinstance(error, TransportError) or getattr(error, "code", 0) in (502, 503)
        if self._was_unanswered and not is_unanswered:
            self.failures = min(self.failures, 1)  # The server is back, and may still be starting.
        self._was_unanswered = is_unanswered
        self.failures += 1
        if isinstance(error, Gone):
            # An outage usually ends with a 410, so the first one is retried without backoff.
            routine, self._expired = not self._expired, True
        else:
            # The first watch of a custom kind is told to wait while the server fills its cache.
            told_to_wait = isinstance(error, TooManyRequests) and bool(error.retry_after)
            routine = self.failures == 1 and (told_to_wait or isinstance(error, TransportError))
        asked: float = getattr(error, "retry_after", None) or 0
        if routine:
            log.debug("%s: %s", self._what, error)
            return asked
        cause = type(error), getattr(error, "code", 0)
        level = logging.DEBUG if cause in self._warned else logging.WARNING
        log.log(level, "cannot watch %s, retrying: %s", self._what, error)
        self._warned.add(cause)
        longest = min(_LONGEST_BACKOFF, _LONGEST_WITHOUT_ANSWER if is_unanswered else math.inf)
        return max(jittered_backoff(self.failures, _FIRST_BACKOFF, longest), asked)

    def recovered(self) -> None:
        if self._warned:
            log.info("watching %s again", self._what)
        self.failures, self._expired = 0, False
        self._warned.clear()
