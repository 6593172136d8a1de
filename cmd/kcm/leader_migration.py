"""Leader migration: the controllers that move between two managers run under a Lease of both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from kcm.catalogue import CATALOGUE, cloud
from kcm.catalogue.entry import Entry
from pyinformer._async.followed_files import read_small
from pyinformer.client import go_yaml

_Name = Annotated[str, msgspec.Meta(min_length=1)]


class _ControllerLeader(msgspec.Struct, forbid_unknown_fields=True):
    name: _Name
    component: _Name


class _Configuration(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    api_version: Literal[
        "controllermanager.config.k8s.io/v1",
        "controllermanager.config.k8s.io/v1beta1",
        "controllermanager.config.k8s.io/v1alpha1",
    ]
    kind: Literal["LeaderMigrationConfiguration"]
    leader_name: _Name
    resource_lock: Literal["leases"] = "leases"
    controller_leaders: list[_ControllerLeader] | None = None


_DEFAULT = _Configuration(
    "controllermanager.config.k8s.io/v1",
    "LeaderMigrationConfiguration",
    "cloud-provider-extraction-migration",
    controller_leaders=[
        _ControllerLeader(name, "*") for name in ("route", "service", "cloud-node-lifecycle")
    ],
)
# The Go binary knows only full names here. But it has no cloud controllers, and configurations name
# those in three ways. To miss one would run it beside the other manager's.
_ENTRIES = {
    **{name: each for each in cloud.ENTRIES for name in (each.alias, f"{each.alias}-controller")},
    **{each.name: each for each in CATALOGUE},
}
_NEVER_MIGRATED = "serviceaccount-token-controller"


class Migration(NamedTuple):
    lease: str
    staying: list[Entry]
    """The controllers that run under the main Lease."""
    migrated: list[Entry]
    warnings: list[str]


def _read(file: Path) -> _Configuration:
    try:
        return msgspec.convert(go_yaml.load(read_small(file)), _Configuration)
    except OSError as error:
        problem = f"cannot read {file}: {error.strerror}"
    except (ValueError, msgspec.ValidationError) as error:
        problem = f"{file}: {error}"
    raise ValueError(f"argument --leader-migration-config: {problem}")


def divide(chosen: Sequence[Entry], file: Path | None, component: str) -> Migration:
    """A controller that the file gives to another component is left out. Raises ValueError."""
    configuration = _read(file) if file else _DEFAULT
    is_ours, warnings = {}, []
    for each in configuration.controller_leaders or ():
        if each.name not in _ENTRIES:
            warnings.append(f"{each.name!r} is not migrated, since it is no controller's full name")
        elif each.name != _NEVER_MIGRATED:
            is_ours[_ENTRIES[each.name]] = each.component in ("*", component)
    staying = [each for each in chosen if each not in is_ours]
    migrated = [each for each in chosen if is_ours.get(each)]
    return Migration(configuration.leader_name, staying, migrated, warnings)
