"""The flags of shadow mode, and what it turns off."""

import argparse

from kcm.catalogue import cloud, plugins
from kcm.catalogue.entry import Entry, Skipped
from kcm.flag_types import BOOLEAN, period

# Each of these is carried out with requests other than GET.
_OFF = {
    "leader_elect": False,
    "use_service_account_credentials": False,
    "authentication_kubeconfig": None,
    "authorization_kubeconfig": None,
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shadow mode").add_argument
    add(
        "--shadow",
        **BOOLEAN,
        default=False,
        help="write nothing, and report the writes that the live manager leaves undone",
    )
    add(
        "--shadow-patience",
        type=period,
        default="1m",
        metavar="DURATION",
        help="how long a write may stay undone, and the time between summaries (default: 1m)",
    )


def settle(given: argparse.Namespace) -> list[str]:
    """Turn off what a shadow must not do, and return warnings about that."""
    if not given.shadow:
        return []
    idle = [f"--{name.replace('_', '-')}" for name in _OFF if getattr(given, name)]
    vars(given).update(_OFF)
    given.secure_port = given.secure_port or 0  # The usual port is the live manager's.
    return [f"with --shadow, these have no effect: {', '.join(idle)}"] if idle else []


def check(entry: Entry) -> None:
    """Raises `Skipped` for a controller that a read-only client cannot contain or serve."""
    if entry in cloud.ENTRIES or entry in plugins.ENTRIES:
        raise Skipped("a shadow runs nothing that may act outside the API")
    if entry.alias == "csrapproving":
        raise Skipped("a shadow sends no SubjectAccessReview")
