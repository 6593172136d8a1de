"""An admission webhook's options, and the request that its function receives."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar, get_args

from pyinformer.api import Resource, Selector
from pyinformer.api.authentication.v1 import UserInfo
from pyinformer.api.selectors import EVERYTHING, SelectorLike, match_expressions, narrowing
from pyinformer.client import Client
from pyinformer.runtime.checks import checked_kind, checked_name

T = TypeVar("T", bound=Resource)

Operation = Literal["CREATE", "UPDATE", "DELETE"]


class Denied(Exception):
    """Raise it in a webhook to refuse the request. Whoever sent it sees the message."""


@dataclass(frozen=True)
class Admission(Generic[T]):
    """One request. `old` is the stored object, and None for a CREATE.

    The API server is told that webhooks have no side effects, so `client` sends only reads, dry
    runs, and reviews of access or of a token. Any other write raises `ReadOnlyError`.
    """

    operation: Operation
    old: T | None
    user: UserInfo
    dry_run: bool
    client: Client
    log: logging.LoggerAdapter[logging.Logger]
    _warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        """Show a warning to whoever sent the request, whether it is allowed or not."""
        self._warnings.append(message)


class WebhookOptions(TypedDict, total=False):
    operations: Sequence[Operation]
    selector: SelectorLike
    namespace_selector: SelectorLike
    failure_policy: Literal["Fail", "Ignore"]
    timeout: int


@dataclass(frozen=True)
class Webhook:
    name: str
    kind: type[Resource]
    function: Callable[[Any, Admission[Any]], Awaitable[Any]]
    mutates: bool
    _: KW_ONLY
    operations: Sequence[Operation] = ("CREATE", "UPDATE")
    selector: SelectorLike = EVERYTHING
    namespace_selector: SelectorLike = EVERYTHING
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    timeout: int = 10

    def __post_init__(self) -> None:
        checked_name(self.name, "webhook"), checked_kind(self.kind)
        # A bad selector then fails at its declaration.
        match_expressions(narrowing(Selector, self.selector, "selector"))
        match_expressions(narrowing(Selector, self.namespace_selector, "namespace_selector"))
        allowed = [each for each in get_args(Operation) if not self.mutates or each != "DELETE"]
        if not self.operations or not set(self.operations) <= set(allowed):
            raise ValueError(f"the operations of {self.name!r} must be some of {allowed}")
        if self.failure_policy not in ("Fail", "Ignore"):
            raise ValueError("failure_policy is 'Fail' or 'Ignore'")
        if self.timeout not in range(1, 31):
            raise ValueError("a webhook's timeout is a whole number of seconds from 1 to 30")

    @property
    def path(self) -> str:
        return f"/{'mutate' if self.mutates else 'validate'}/{self.name}"
