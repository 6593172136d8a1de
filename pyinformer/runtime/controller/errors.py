"""The ways in which a reconcile can end early."""

import math

from pyinformer.client import KubernetesError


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


class ClusterUnavailable(KeyError):
    """A cluster is down or slow, or its caches have not synced. Let it through: every object is
    reconciled again when the cluster is available."""

    def __str__(self) -> str:
        return f"the cluster {self.args[0]!r} is unavailable"
