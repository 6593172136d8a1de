"""The description of one controller in kcm's catalogue."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from kcm.options import Options
from kcm.releases.gates import Features
from pyinformer import Controller
from pyinformer.api import Resource
from pyinformer.runtime import BackgroundTask

T = TypeVar("T", bound=Resource)
Part = Controller[Any] | BackgroundTask

OWN_IDENTITY = ""
"""An `Entry` with this `account` uses kcm's own credentials, not a service account's."""


class Skipped(Exception):
    """Raised by `Entry.create` for a controller that lacks its inputs, with the reason."""


class Server(NamedTuple):
    """What kcm has learnt from the API server."""

    features: Features
    classes: Mapping[type[Resource], Any]
    """The class for each kind in `ForServer.kinds`, or None if no version of it is served."""

    def serves(self, kind: type[Resource]) -> bool:
        return self.classes[kind] is not None

    def served(self, kind: type[T]) -> type[T]:
        """Returns the class of the version that the server serves, or raises `Skipped`."""
        if not self.serves(kind):
            raise Skipped(f"the server does not serve {kind.resource_type.kind} in any version")
        found: type[T] = self.classes[kind]
        return found


@dataclass(frozen=True, eq=False)
class ForServer:
    """An `Entry.create` that depends on the server, and so is called once that has answered.

    Any other is called at the start, so that a wrong flag is reported without that wait.
    """

    create: Callable[[Options, Server], Part | Sequence[Part]]
    kinds: Mapping[type[Resource], Sequence[str]] = field(default_factory=dict)
    """The kinds to ask the server about, each with the older versions that will do too."""


class Entry(NamedTuple):
    """One of the Go binary's controllers, which `--controllers` knows by `name` or `alias`.

    `create` may give several parts, which then share one client. Each part's own `name` is the
    source of its Events.
    """

    name: str
    alias: str
    create: Callable[[Options], Part | Sequence[Part]] | ForServer
    account: str | None = None
    """Its service account in kube-system. The default is the `name` of its first part."""
    on_by_default: bool = True
    """Whether `--controllers=*` includes it."""
    separate_rate_limits: bool = False
    """Whether each part has a rate limit of its own, so that none waits for another's requests."""
    waits_for_kinds: bool = False
    """Whether it waits for a kind that the server lacks, such as a CRD's, and is never skipped."""
    gates: tuple[str, ...] = ()
    """It is skipped unless all these feature gates are on."""
    rate_factors: tuple[int, int] = 1, 1
    """The Go binary multiplies `--kube-api-qps` and `--kube-api-burst` by these for it."""
