"""The controllers that bind and expand volumes."""

import argparse

from kcm.catalogue.entry import Entry
from kcm.flag_types import BOOLEAN
from kcm_controllers.storage.binder import ClaimBinder, VolumeReclaimer
from kcm_controllers.storage.expander import ExpandController


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("volumes").add_argument(
        "--enable-dynamic-provisioning",
        **BOOLEAN,
        default=True,
        help="hand claims over to their class's provisioner (default: true)",
    )


ENTRIES = (
    Entry(
        "persistentvolume-binder-controller",
        "persistentvolume-binder",
        lambda given: (
            ClaimBinder(provisioning=given.enable_dynamic_provisioning),
            VolumeReclaimer(),
        ),
        "persistent-volume-binder",
    ),
    Entry(
        "persistentvolume-expander-controller",
        "persistentvolume-expander",
        lambda _: ExpandController(),
        "expand-controller",
    ),
)
