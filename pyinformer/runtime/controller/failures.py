"""The ways in which a reconcile can fail, and what the log and an Event may say of each."""

import logging
import math
import re

from pyinformer.api import DecodeError
from pyinformer.client import ApiError, KubernetesError, TransportError
from pyinformer.runtime.observe.logs import shortened

_SAFE_REFUSAL = re.compile(
    r'[^:]* is forbidden: (User "[^"]*" cannot |exceeded quota: |unable to create new content)'
)
"""These messages are the API server's own, and quote nothing of an object's contents."""
_MAX_FIELDS = 5


class PermanentError(Exception):
    """Raise it in a reconcile for a failure that a retry cannot mend, such as an invalid spec.

    It cancels any `requeue_after`, also an earlier reconcile's. The object is reconciled again at
    its next trigger, such as a change.
    """


class Deferred(Exception):
    """Raise it when a key has neither succeeded nor failed, and something else will add it again.

    The key is not retried, and it keeps the backoff that its earlier failures have earned.
    """


class AlreadyOwned(KubernetesError, ValueError):
    """An object of the child's name exists, and the owner does not control it."""


class OwnerDeleted(Exception):
    """An owner that is being deleted was to get a child. This ends the reconcile quietly."""


class ReconcileTimeout(Exception):
    """The loop's own `timeout` has expired, as opposed to one inside the reconcile."""


class RetryAfter(Exception):
    """Raise it to be retried in `seconds`, in place of the usual backoff and with no traceback.

    It counts as a failure for `ctx.retries` and `max_retries`. A change of the object still
    triggers a reconcile at once.
    """

    def __init__(self, seconds: float, message: str = "") -> None:
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot retry after {seconds} seconds")
        super().__init__(seconds, message)
        self.seconds = seconds
        self.message = message

    def __str__(self) -> str:
        return self.message or f"it asked for a retry in {self.seconds:g} s"


def explains_itself(error: Exception) -> bool:
    """Any other error is a bug, which needs its traceback, and whose text could be anything."""
    known = KubernetesError, DecodeError, PermanentError, RetryAfter, ReconcileTimeout
    return isinstance(error, known)


def log_failure(
    log: logging.LoggerAdapter[logging.Logger],
    level: int,
    summary: str,
    error: Exception,
    is_known: bool,
) -> None:
    # Log filters look at the error itself, so it is only replaced when it is too long.
    shown = error if (text := shortened(error)) == str(error) else text
    log.log(level, "%s: %s", summary, shown, exc_info=None if is_known else error, stacklevel=2)


def event_message(error: Exception) -> str:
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
    message, details = (
        f"the API server answered {error.code} {error.reason}".rstrip(),
        error.status.details,
    )
    if details is not None and details.name:
        message += f" for {details.kind} {details.name}"
    if fields := [cause.field for cause in details.causes if cause.field] if details else []:
        message += f", at {', '.join(fields[:_MAX_FIELDS])}"
    return f"{message}; see the operator's log"
