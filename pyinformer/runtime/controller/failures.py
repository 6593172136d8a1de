"""What follows the failure of a reconcile or a daemon: a retry, a line in the log and an Event."""

import logging
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyinformer.api import DecodeError, Resource
from pyinformer.client import ApiError, Conflict, KubernetesError, TransportError
from pyinformer.runtime.cluster.cluster import CacheSuspect
from pyinformer.runtime.controller.errors import (
    AlreadyOwned,
    ClusterUnavailable,
    PermanentError,
    ReconcileTimeout,
    RetryAfter,
)
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.observe.logs import shortened
from pyinformer.workqueue import RateLimiter

_SAFE_REFUSAL = re.compile(
    r'[^:]* is forbidden: (User "[^"]*" cannot |exceeded quota: |unable to create new content)'
)
"""These messages are the API server's own, and quote nothing of an object's contents."""
_MAX_FIELDS = 5
_MAX_QUIET_CONFLICTS = 5
"""A lagging cache explains a few conflicts in a row, so only later ones are logged as errors."""
_EXPLAIN_THEMSELVES = KubernetesError, DecodeError, PermanentError, RetryAfter, ReconcileTimeout
"""Any other error is a bug, which needs its traceback, and whose text could be anything."""


class Verdict(NamedTuple):
    delay: float | None
    """The seconds until the next try. It is None if that waits for a change."""
    text: str
    """This is for the trace."""


class FailurePolicy:
    """`noun` is what fails: "reconcile" or "daemon". `options` are those of its declaration.

    An error of a type in `routine` is retried with no more than a debug line.
    """

    def __init__(
        self,
        services: Services,
        noun: str,
        limiter: RateLimiter[str],
        options: Mapping[str, Any],
        routine: tuple[type[Exception], ...] = (),
    ) -> None:
        self.counts: dict[str, int] = {}
        """How many times in a row each key has failed."""
        self._services = services
        self._noun = noun
        self._limiter = limiter
        self._max_retries: int | None = options.get("max_retries")
        self._has_events = options.get("report_errors", services.cluster.settings.report_errors)
        self._routine = (*routine, ClusterUnavailable, CacheSuspect)

    def forget(self, key: str) -> None:
        self._limiter.forget(key)
        self.counts.pop(key, None)

    def judge(self, key: str, obj: Resource | None, error: Exception) -> Verdict:
        """Counts and reports a failure. `obj` gets the Event."""
        earlier, limit = self.counts.get(key, 0), self._max_retries
        self.counts[key], is_routine = earlier + 1, isinstance(error, self._routine)
        if isinstance(error, PermanentError) or (limit is not None and earlier >= limit):
            self.forget(key)
            delay, level, what = None, logging.ERROR, "giving up until it changes"
        elif isinstance(error, RetryAfter):
            delay, level, what = error.seconds, logging.WARNING, f"retrying in {error.seconds:g} s"
        else:
            is_routine |= isinstance(error, Conflict) and earlier < _MAX_QUIET_CONFLICTS
            delay, what = self._limiter.when(key), "retrying"
            level = logging.DEBUG if is_routine else logging.ERROR
        is_known = is_routine or isinstance(error, _EXPLAIN_THEMSELVES)
        self.log(key, f"{self._noun} failed, {what}", error, level, is_known)
        if self._has_events and obj is not None and not is_routine:
            reason = f"{self._noun.title()}Failed"
            self._services.recorder.record(obj, reason, _event_message(error), warning=True)
        shown = error if is_known else f"{type(error).__name__}; see the log"
        return Verdict(delay, f"failed, {what}: {shown}")

    def log(
        self, key: str, what: str, error: Exception, level: int = logging.ERROR, known: bool = False
    ) -> None:
        # Log filters look at the error itself, so it is only replaced when it is too long.
        shown = error if (text := shortened(error)) == str(error) else text
        trace = None if known or isinstance(error, _EXPLAIN_THEMSELVES) else error
        self._services.log_for(key).log(level, "%s: %s", what, shown, exc_info=trace, stacklevel=2)


def _event_message(error: Exception) -> str:
    """What anyone who may read the namespace's Events is told.

    Other text stays in the log. A driver's error may quote a password, and the server's refusal
    may quote any value that it was sent.
    """
    if isinstance(error, PermanentError | RetryAfter | ReconcileTimeout | AlreadyOwned):
        return str(error)
    if isinstance(error, TransportError):
        return "the API server did not answer"
    if not isinstance(error, ApiError):
        return f"{type(error).__name__}; see the operator's log"
    if _SAFE_REFUSAL.match(error.status.message):
        return error.status.message
    return f"{without_values(error)}; see the operator's log"


def without_values(error: ApiError) -> str:
    """A refusal's code, object and fields."""
    message, details = (
        f"the API server answered {error.code} {error.reason}".rstrip(),
        error.status.details,
    )
    if details is not None and details.name:
        message += f" for {details.kind} {details.name}"
    if fields := [cause.field for cause in details.causes if cause.field] if details else []:
        message += f", at {', '.join(fields[:_MAX_FIELDS])}"
    return message
