"""The options that controllers and background work share, and what they ask of a cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict

from pyinformer.api import Resource
from pyinformer.runtime.checks import check_namespace, check_periods, checked_kind
from pyinformer.runtime.cluster.caches import Index
from pyinformer.runtime.cluster.cluster import Cluster, Informers
from pyinformer.workqueue import RateLimiter

DEFAULT_WORKERS, DEFAULT_RESERVE_WORKERS = 5, 10


@dataclass(frozen=True)
class Permission:
    """A rule for the generated RBAC, such as `Permission(Pod, ["create"], subresource="eviction")`.

    It holds in `namespace` if given, else wherever the manager follows that kind. `names` limits
    it to those objects.
    """

    kind: type[Resource]
    verbs: Sequence[str]
    _: KW_ONLY
    subresource: str | None = None
    names: Sequence[str] = ()
    namespace: str | None = None

    def __post_init__(self) -> None:
        checked_kind(self.kind)
        check_namespace(self.namespace)
        if isinstance(self.verbs, str) or isinstance(self.names, str) or not self.verbs:
            raise TypeError('a Permission takes lists, as in Permission(Secret, ["get"])')


class TaskOptions(TypedDict, total=False):
    """The keywords that both a background task and a controller take."""

    reads: Sequence[type[Resource]]
    """The kinds to have caches of. Their changes trigger nothing."""
    indexes: Sequence[Index[Any]]
    permissions: Sequence[Permission]
    """What the generated RBAC must allow beyond what the other options imply."""


class LoopOptions(TypedDict, total=False):
    """The keywords that both a controller and a task's worker loop take."""

    workers: int
    """How many keys are processed at once. The default is 5."""
    rate_limiter: RateLimiter[str] | None
    max_retries: int | None
    """After this many retries in a row, a key waits for its next trigger."""
    timeout: float | None
    """After this many seconds, a reconcile is cancelled and retried."""
    every: float | None
    """Each object is reconciled again at most this many seconds after its last reconcile."""
    report_errors: bool
    """Whether a failure is shown on the object as a warning Event. The manager has the default."""


def check_loop_options(options: LoopOptions) -> None:
    if options.get("workers", DEFAULT_WORKERS) < 1:
        raise ValueError("a controller needs at least one worker")
    check_periods(timeout=options.get("timeout"), every=options.get("every"))


class Requirements:
    """`triggers` are the kinds that are followed besides those in `options`."""

    def __init__(
        self,
        options: TaskOptions,
        triggers: Iterable[type[Resource]] = (),
        optional: Iterable[type[Resource]] = (),
        indexes: Iterable[Index[Any]] = (),
    ) -> None:
        self.indexes = (*options.get("indexes", ()), *indexes)
        self.permissions = tuple(options.get("permissions", ()))
        kinds = [*triggers, *options.get("reads", ()), *(index.kind for index in self.indexes)]
        self.kinds = tuple(dict.fromkeys(map(checked_kind, kinds)))
        """The kinds that need an informer."""
        self.optional = frozenset(optional)
        """The kinds that the server need not have."""

    def informers_in(self, cluster: Cluster) -> Informers:
        return cluster.informers_for(self.kinds, self.indexes, self.optional)
