"""What a group of controllers gives to join the comparison."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple


class Tolerance(NamedTuple):
    """A difference that is let pass. docs/kcm/parity.md gives the reason under `name`."""

    name: str
    kind: type
    erase: Callable
    """Changes a normalised object, in wire form, so that it no longer shows the difference."""


@dataclass(frozen=True, kw_only=True)
class Area:
    """All areas' controllers run, and all their kinds are compared, in every sequence."""

    controllers: Sequence[str] = ()
    flags: Callable = lambda directory: []
    """Called once for both managers, with a directory for the files that the flags name."""
    kinds: Sequence[type] = ()
    """An object without a namespace belongs to the sequence whose name and a dash begin its own."""
    actions: Mapping[Callable, float] = field(default_factory=dict)
    """Async functions of a `User` that say what they did, with their weights. The area's sequences
    draw on these alone, so that a new area changes no other's seeds."""
    pulse: Callable | None = None
    """Given its own `Sandbox` and a rising number, gives the controllers work and waits for it."""
    is_busy: Callable = lambda obj: False
    """Whether an object of any kind shows that more is to come, after a timer for instance."""
    generated: Callable = lambda obj: {}
    """Texts in an object of any kind, in wire form, that chance made, and what to call them."""
    tolerances: Sequence[Tolerance] = ()


def all_areas():
    """The `AREA` of each module in areas/, by the module's name."""
    modules = pkgutil.iter_modules([Path(__file__).with_name("areas")])
    return {m.name: import_module(f"tests.comparison.areas.{m.name}").AREA for m in modules}
