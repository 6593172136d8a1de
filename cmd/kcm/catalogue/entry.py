"""What kcm knows of one controller."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyinformer import Controller
from pyinformer.runtime import BackgroundTask

Part = Controller[Any] | BackgroundTask

OWN_IDENTITY = ""
"""As an `account`: the controller acts as kcm itself."""


class Skipped(Exception):
    """Raised by `Entry.create` for a controller that lacks its inputs, with the reason."""


class Entry(NamedTuple):
    """`create` gets the parsed flags. It may give several parts, which then share one client.

    A part's own `name` is its Events' source.
    """

    name: str
    alias: str
    create: Callable[[Namespace], Part | Sequence[Part]]
    account: str | None = None
    """Its service account in kube-system, unless that has its first part's `name`."""
    in_star: bool = True
    """Whether `--controllers=*` includes it."""
    separate_rate_limits: bool = False
    """Whether each part has a rate limit of its own, so that none waits for another's requests."""
