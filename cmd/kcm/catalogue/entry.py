"""What kcm knows of one controller."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from pyinformer import Controller


class Skipped(Exception):
    """Raised by `Entry.create` for a controller that lacks its inputs, with the reason."""


class Entry(NamedTuple):
    """`create` gets the parsed flags. The controller's own `name` is its Events' source."""

    name: str
    alias: str
    create: Callable[[Namespace], Controller[Any]]
    account: str | None = None
    """Its service account in kube-system, unless that has the controller's own `name`."""
