"""The description of one controller in kcm's catalogue."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kcm.options import Options
from pyinformer import Controller
from pyinformer.runtime import BackgroundTask

Part = Controller[Any] | BackgroundTask

OWN_IDENTITY = ""
"""An `Entry` with this `account` uses kcm's own credentials, not a service account's."""


class Skipped(Exception):
    """Raised by `Entry.create` for a controller that lacks its inputs, with the reason."""


class Entry(NamedTuple):
    """One of the Go binary's controllers, which `--controllers` knows by `name` or `alias`.

    `create` may give several parts, which then share one client. Each part's own `name` is the
    source of its Events.
    """

    name: str
    alias: str
    create: Callable[[Options], Part | Sequence[Part]]
    account: str | None = None
    """Its service account in kube-system. The default is the `name` of its first part."""
    on_by_default: bool = True
    """Whether `--controllers=*` includes it."""
    separate_rate_limits: bool = False
    """Whether each part has a rate limit of its own, so that none waits for another's requests."""
    waits_for_kinds: bool = False
    """Whether it waits for a kind that the server lacks, such as a CRD's, and is never skipped."""
