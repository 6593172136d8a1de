"""The controllers that bind, expand and attach volumes."""

import argparse
import math

from kcm.catalogue.entry import Entry
from kcm.flag_types import BOOLEAN
from kcm_controllers.storage.attachdetach import AttachDetachController
from kcm_controllers.storage.binder import ClaimBinder, VolumeReclaimer
from kcm_controllers.storage.expander import ExpandController


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("volumes").add_argument
    add(
        "--disable-force-detach-on-timeout",
        **BOOLEAN,
        default=False,
        help="never take a mounted volume from a node that is merely not ready",
    )
    add(
        "--enable-dynamic-provisioning",
        **BOOLEAN,
        default=True,
        help="hand claims over to their class's provisioner (default: true)",
    )


def _attach_detach(given: argparse.Namespace) -> AttachDetachController:
    if given.disable_force_detach_on_timeout:
        return AttachDetachController(force_after=math.inf)
    return AttachDetachController()


ENTRIES = (
    Entry("persistentvolume-attach-detach-controller", "attachdetach", _attach_detach),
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
