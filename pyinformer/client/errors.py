"""What can go wrong between a client and the API server. No error holds a credential."""

import re

from pyinformer.api import ResourceType
from pyinformer.api.meta.v1 import Status

_QUOTED_VALUE = re.compile(r'Invalid value: "(?:[^"\\]|\\.)*+"')


class KubernetesError(Exception):
    """The base of the client's errors."""

    outcome_unknown = False
    """True if a write that failed this way may have been applied all the same."""


class ConfigError(KubernetesError):
    """The kubeconfig or a credential cannot be used."""


class ReadOnlyError(KubernetesError):
    """A read-only client did not send this request. The error's message leaves out `body`.

    `verb` is the name of the client's method, such as "replace". It and the attributes that name
    the object are empty for a request made with `client.request`.
    """

    verb: str = ""
    resource_type: ResourceType | None = None
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    query: str = ""
    is_dry_run: bool = False
    reason: str = "the client is read-only"

    def __init__(
        self, method: str, path: str, body: bytes | None = None, content_type: str = ""
    ) -> None:
        super().__init__(method, path)
        self.method = method
        self.path = path
        self.body = body
        self.content_type = content_type

    def __str__(self) -> str:
        return f"{self.method} {self.path}: {self.reason}"


class TransportError(KubernetesError):
    """No complete answer came from the server."""

    def __init__(self, message: str, outcome_unknown: bool = True) -> None:
        super().__init__(message)
        self.outcome_unknown = outcome_unknown


class RequestTimeout(TransportError):
    """The answer did not come in time, or a watch fell silent."""


class OutputTooLarge(KubernetesError):
    """A command's output, or one line of a log, has passed its limit."""


class ApiError(KubernetesError):
    """The server answered with a failure, which is in `status`."""

    def __init__(self, status: Status, retry_after: float | None = None) -> None:
        super().__init__(status, retry_after)
        self.status = status
        self.code = status.code
        self.reason = status.reason
        self.retry_after = retry_after
        self.outcome_unknown = status.code >= 500

    def has_cause(self, reason: str) -> bool:
        """Whether the server gave this cause, such as `NamespaceTerminating`."""
        details = self.status.details
        return details is not None and any(cause.reason == reason for cause in details.causes)

    def __str__(self) -> str:
        return self.status.message or f"HTTP {self.code} {self.reason}".rstrip()


class BadRequest(ApiError):
    """400."""


class Unauthorized(ApiError):
    """401, even after the credentials were refreshed."""


class Forbidden(ApiError):
    """403, from authorisation or admission."""


class NotFound(ApiError):
    """404."""


class KindNotServed(ApiError):
    """Discovery does not list the kind. Unlike `NotFound`, it says nothing about any object."""


class Conflict(ApiError):
    """409: the object has changed since it was read, or another manager owns an applied field."""


class AlreadyExists(ApiError):
    """409 on a create."""


class Gone(ApiError):
    """410: the resource version or continue token is too old."""


class Invalid(ApiError):
    """422."""


class TooManyRequests(ApiError):
    """429."""


class ServerError(ApiError):
    """5xx."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


def _without_patched_object(status: Status) -> Status:
    """Removes the patched object, which the server quotes when it refuses a patch.

    That object may be a Secret.
    """
    if not status.details or all(cause.field != "patch" for cause in status.details.causes):
        return status

    def omit(message: str) -> str:
        return _QUOTED_VALUE.sub("Invalid value", message)

    causes = [cause.replace(message=omit(cause.message)) for cause in status.details.causes]
    details = status.details.replace(causes=causes)
    return status.replace(message=omit(status.message), details=details)


def error_from_status(status: Status, retry_after: float | None = None) -> ApiError:
    status = _without_patched_object(status)
    if retry_after is None and status.details and status.details.retry_after_seconds:
        retry_after = status.details.retry_after_seconds
    if status.reason == "AlreadyExists":
        return AlreadyExists(status, retry_after)
    fallback = ServerError if status.code >= 500 else ApiError
    return _BY_CODE.get(status.code, fallback)(status, retry_after)


def error_from_response(code: int, body: bytes, retry_after: str | None) -> ApiError:
    delay = float(retry_after) if retry_after and retry_after.isdecimal() else None
    try:
        status = Status.from_json(body)
        if status.kind == "Status":
            return error_from_status(status.replace(code=code), delay)
    except ValueError:
        pass
    # A proxy or an aggregated server answered in its own way.
    excerpt = " ".join(body[:200].decode(errors="replace").split())
    return error_from_status(Status(code=code, message=f"HTTP {code}: {excerpt}"), delay)
