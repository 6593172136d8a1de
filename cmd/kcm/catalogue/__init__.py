"""The controllers that kcm has, and choosing among them with `--controllers`.

Each module here but `entry` lists one area's controllers in `ENTRIES`.
"""

import difflib
import pkgutil
from collections.abc import Sequence
from importlib import import_module

from kcm.catalogue.entry import Entry

_AREAS = [
    import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if module.name != "entry"
]

CATALOGUE: list[Entry] = sorted(
    (entry for area in _AREAS for entry in area.ENTRIES), key=lambda entry: entry.alias
)


# kcm lacks these controllers of the Go binary. The value says whether `*` includes one there.
_UNIMPLEMENTED = {
    "podgroup-protection-controller": False,
    "resourcepoolstatusrequest-controller": False,
    "selinux-warning-controller": False,
    "storage-version-gc": False,
    "storageversion-garbage-collector-controller": False,
    "validatingadmissionpolicy-status-controller": True,
}


def warnings(words: Sequence[str]) -> list[str]:
    """Names those of the Go binary's controllers that `words` asks for and kcm lacks."""
    lacking = [
        name
        for name, on_by_default in _UNIMPLEMENTED.items()
        if name in words or (on_by_default and "*" in words and f"-{name}" not in words)
    ]
    return (
        [f"kcm lacks these controllers of the Go binary: {', '.join(lacking)}"] if lacking else []
    )


def select(words: Sequence[str]) -> list[Entry]:
    """`*` is all, `name` turns one on and `-name` off. The first mention of a controller holds."""
    entries = {name: entry for entry in CATALOGUE for name in (entry.name, entry.alias)}
    wanted: dict[Entry, bool] = {}
    for word in words:
        name = word.removeprefix("-")
        if word == "*" or name in _UNIMPLEMENTED:
            continue
        if name not in entries:
            close = difflib.get_close_matches(name, entries, n=1, cutoff=0.7)
            known = ", ".join(entry.alias for entry in CATALOGUE)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {known}"
            raise ValueError(f"kcm has no controller {name!r}; {hint}")
        wanted.setdefault(entries[name], name == word)
    return [entry for entry in CATALOGUE if wanted.get(entry, entry.on_by_default and "*" in words)]
