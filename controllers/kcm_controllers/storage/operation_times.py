"""Timing the operations on volumes that a CSI sidecar carries out, such as attaching."""

from time import monotonic

SECONDS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600]


class OperationTimes:
    """The operations that are under way, each with its start and the labels of its series."""

    def __init__(self) -> None:
        self._started: dict[str, tuple[tuple[str, ...], float]] = {}

    def start(self, key: str, *labels: str) -> None:
        """Does nothing for an operation that has started already."""
        self._started.setdefault(key, (labels, monotonic()))

    def labels(self, key: str) -> tuple[str, ...] | None:
        return self._started[key][0] if key in self._started else None

    def end(self, key: str) -> tuple[tuple[str, ...], float] | None:
        """Returns the labels and the seconds, or None if no such operation is under way."""
        if (found := self._started.pop(key, None)) is None:
            return None
        return found[0], monotonic() - found[1]
