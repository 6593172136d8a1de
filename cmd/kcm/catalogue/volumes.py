"""The controllers that bind, expand and attach volumes."""

import math

from kcm.catalogue.entry import Entry
from kcm.options import Options
from kcm_controllers.storage.attachdetach import AttachDetachController
from kcm_controllers.storage.binder import ClaimBinder, VolumeReclaimer
from kcm_controllers.storage.expander import ExpandController


def _attach_detach(options: Options) -> AttachDetachController:
    if options.disable_force_detach_on_timeout:
        return AttachDetachController(force_after=math.inf)
    return AttachDetachController()


ENTRIES = (
    Entry("persistentvolume-attach-detach-controller", "attachdetach", _attach_detach),
    Entry(
        "persistentvolume-binder-controller",
        "persistentvolume-binder",
        lambda options: (
            ClaimBinder(provisioning=options.enable_dynamic_provisioning),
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
