"""A reflector's backoff after failures, and the warnings that it logs about them."""

import logging

from pyinformer._async.backoff import jittered_backoff
from pyinformer.client import Gone, TooManyRequests, TransportError

log = logging.getLogger("pyinformer.cache")

_FIRST_BACKOFF = 0.8
_LONGEST_BACKOFF = 30.0


class Retries:
    """Counts the failures since a watch last made progress. Each cause gets one warning."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.failures = 0
        self._expired = False
        self._warned: set[tuple[type, int]] = set()

    def failed(self, error: Exception) -> float:
        """Count a failure, and return the seconds to wait."""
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
        return max(jittered_backoff(self.failures, _FIRST_BACKOFF, _LONGEST_BACKOFF), asked)

    def recovered(self) -> None:
        if self._warned:
            log.info("watching %s again", self._what)
        self.failures, self._expired = 0, False
        self._warned.clear()
