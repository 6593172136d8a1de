"""What a check has found, and how it says so."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from pyinformer.testing.perturbation.history import History

_LOG_LINES, _LONGEST_LINE, _MOST_LINES = 15, 300, 25


class Deviation(Exception):
    """A run has gone wrong. `at` counts the steps that it had begun."""

    def __init__(self, at: int, lines: Sequence[str], *, is_lasting: bool = True) -> None:
        super().__init__(*lines)
        self.at, self.lines = at, lines
        self.is_lasting = is_lasting
        """Whether more patience could not have helped."""
        self.when = ""
        """This is set if the moment was not the end of a step."""
        self.state: tuple[History, History] | None = None
        """If the run differs from the reference, these are its history and its last checkpoint."""
        self.evidence = ""
        """The operator's last writes, and the end of its log."""


@dataclass
class ResilienceReport:
    """The plans of one `assert_resilient`, by their ids. `str()` sums it up in a sentence."""

    plans: list[str] = field(default_factory=list)
    """Every plan that fits the scenario, before `only`, `skip` and `budget`."""
    passed: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The account of each failure."""
    missed: list[str] = field(default_factory=list)
    """These never came to their fault, or a step could not be played beside it."""
    unrepeated: dict[str, str] = field(default_factory=dict)
    """These did lasting harm once, and count as passed since two further runs did none."""
    seconds: float = 0

    def __str__(self) -> str:
        run = len(self.passed) + len(self.failed)
        parts = [f"{len(self.failed)} failed" if self.failed else "none failed"]
        if self.missed:
            parts.append(f"{len(self.missed)} more never came to their fault")
        if self.unrepeated:
            parts.append(f"{', '.join(self.unrepeated)} went wrong in one run of three")
        return (
            f"{run} of {len(self.plans)} plans were run in {self.seconds:.0f} s; {'; '.join(parts)}"
        )


def indented(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n".join(f"  {line}".replace("\n", "\n  ") for line in [*lines[:_MOST_LINES], *more])


async def log_tail(log: Path) -> str:
    path = anyio.Path(log)
    text = await path.read_text(errors="replace") if await path.exists() else ""
    lines = [line[:_LONGEST_LINE] for line in text.splitlines()[-_LOG_LINES:]]
    return f"The end of its log:\n{indented(lines)}" if lines else "Its log is empty."
