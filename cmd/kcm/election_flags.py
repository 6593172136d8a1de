"""The flags of leader election."""

import argparse
from collections.abc import Sequence

from kcm.catalogue import cloud
from kcm.catalogue.entry import Entry
from kcm.flag_types import BOOLEAN, period
from pyinformer.runtime import LeaderElection

_NAMESPACE = "kube-system"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("leader election").add_argument
    add("--leader-elect", **BOOLEAN, default=False, help="work only while holding the Lease")
    add(
        "--leader-elect-resource-name",
        metavar="NAME",
        help="default: kube-controller-manager, or with only cloud controllers "
        "cloud-controller-manager",
    )
    add(
        "--leader-elect-resource-namespace",
        default=_NAMESPACE,
        metavar="NAME",
        help=f"default: {_NAMESPACE}",
    )
    for flag, span in ("lease-duration", "15s"), ("renew-deadline", "10s"), ("retry-period", "2s"):
        flag = f"--leader-elect-{flag}"
        add(flag, type=period, default=span, metavar="DURATION", help=f"default: {span}")


def election(given: argparse.Namespace, controllers: Sequence[Entry]) -> LeaderElection:
    role = "cloud" if set(controllers) <= set(cloud.ENTRIES) else "kube"
    return LeaderElection(
        given.leader_elect_resource_name or f"{role}-controller-manager",
        namespace=given.leader_elect_resource_namespace or _NAMESPACE,
        lease_duration=given.leader_elect_lease_duration,
        renew_deadline=given.leader_elect_renew_deadline,
        retry_period=given.leader_elect_retry_period,
    )
