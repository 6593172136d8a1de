"""kcm's options. Each flag is declared once, as a typed field of the same name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from kcm.options.controllers import (
    CloudOptions,
    IdentityOptions,
    LifecycleOptions,
    NetworkOptions,
    NodeOptions,
    PolicyOptions,
    VolumeOptions,
)
from kcm.options.go_flags import MAX_WORKERS, WORKERS
from kcm.options.process import (
    ConnectionOptions,
    DevOptions,
    ElectionOptions,
    GeneralOptions,
    MetricsOptions,
    ReleaseOptions,
    ServingOptions,
    ShadowOptions,
)

__all__ = ["Options"]


@dataclass(frozen=True, eq=False)
class Options(
    GeneralOptions,
    ReleaseOptions,
    DevOptions,
    ConnectionOptions,
    ElectionOptions,
    ServingOptions,
    MetricsOptions,
    ShadowOptions,
    CloudOptions,
    IdentityOptions,
    LifecycleOptions,
    NetworkOptions,
    NodeOptions,
    PolicyOptions,
    VolumeOptions,
):
    """The values of all flags. Durations are in seconds."""

    go_flags: Mapping[str, Any] = field(default_factory=dict)
    """The values that were given for the flags in `go_flags.py`, by flag."""

    def workers_of(self, alias: str) -> int | None:
        """The value of a controller's `--concurrent-*-syncs` flag, if that was given."""
        counts = (self.go_flags.get(flag) for flag, each in WORKERS.items() if each == alias)
        return None if (count := next(counts, None)) is None else min(count, MAX_WORKERS)

    def by_flag(self) -> dict[str, Any]:
        """The value of each flag that has one, by its name without the dashes."""
        values = {each.name.replace("_", "-"): getattr(self, each.name) for each in fields(self)}
        values |= values.pop("go-flags")
        if self.emulated_version:
            values["emulated-version"] = f"1.{self.emulated_version}"
        return {flag: value for flag, value in sorted(values.items()) if value is not None}
