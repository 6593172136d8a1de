"""The metrics that the EndpointSlice controller and the mirroring controller both have."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kcm_controllers.common.metrics import counter, exponential, gauge, histogram
from kcm_controllers.network.packing import Draft, Group
from pyinformer.api.discovery.v1 import EndpointSlice

PER_SYNC = exponential(2, 2, 15)


class Size(NamedTuple):
    """What one Service's or Endpoints' slices hold once they are up to date."""

    endpoints: int = 0
    slices: int = 0
    fewest_slices: int = 0

    @classmethod
    def of(cls, drafts: Sequence[Draft], capacity: int) -> "Size":
        by_group = Counter[Group]()
        for draft in drafts:
            by_group[draft.group] += len(draft.addresses)
        fewest = sum(math.ceil(count / capacity) or 1 for count in by_group.values())
        return cls(by_group.total(), len(drafts), fewest)


class Turnover(NamedTuple):
    """How many endpoints one sync's writes add, change and remove."""

    added: int = 0
    updated: int = 0
    removed: int = 0

    @classmethod
    def of(cls, written: Sequence[Draft], deleted: Sequence[EndpointSlice] = ()) -> "Turnover":
        added, updated, removed = 0, 0, sum(len(each.endpoints) for each in deleted)
        for draft in written:
            added += len(draft.addresses) - draft.kept
            updated += draft.updated
            removed += len(draft.stored_addresses) - draft.kept
        return cls(added, updated, removed)


class SliceMetrics:
    """One controller's series. Their names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._changes = counter(f"{prefix}_changes", "Writes of slices.", "operation")
        self._added = histogram(
            f"{prefix}_endpoints_added_per_sync", "Endpoints that a sync added.", bounds=PER_SYNC
        )
        self._removed = histogram(
            f"{prefix}_endpoints_removed_per_sync", "Endpoints that it removed.", bounds=PER_SYNC
        )
        self._totals = (
            gauge(f"{prefix}_endpoints_desired", "Endpoints."),
            gauge(f"{prefix}_num_endpoint_slices", "Slices."),
            gauge(f"{prefix}_desired_endpoint_slices", "The fewest slices that would do."),
        )
        self._sizes: dict[str, Size] = {}

    def count_write(self, operation: str) -> None:
        self._changes.labels(operation).value += 1

    def count_sync(self, key: str, size: Size, turnover: Turnover) -> None:
        self._added.labels().observe(turnover.added)
        self._removed.labels().observe(turnover.removed)
        if size != (before := self._sizes.get(key)):
            self._sizes[key] = size
            self._move_totals(before or Size(), size)

    def forget(self, key: str) -> None:
        if (before := self._sizes.pop(key, None)) is not None:
            self._move_totals(before, Size())

    def _move_totals(self, before: Size, after: Size) -> None:
        for total, old, new in zip(self._totals, before, after, strict=True):
            total.labels().value += new - old
