"""Controllers that other packages supply."""

from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from kcm.catalogue.entry import Entry

GROUP = "kcm.controllers"


def _create(point: EntryPoint, _: object) -> Any:
    """A plug-in is imported only when it is chosen, so a broken one can be turned off by name."""
    return point.load()()


ENTRIES = tuple(
    Entry(p.name, p.name, partial(_create, p), waits_for_kinds=True)
    for p in entry_points(group=GROUP)
)
