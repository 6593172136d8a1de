"""The controllers that bind, expand and attach volumes."""

import math

from kcm.catalogue.entry import Entry, Part
from kcm.options import Options
from kcm_controllers.storage.attachdetach import AttachDetachController
from kcm_controllers.storage.binder import ClaimBinder, VolumeReclaimer, volume_gauges
from kcm_controllers.storage.expander import ExpandController


def _attach_detach(options: Options) -> list[Part]:
    never = options.disable_force_detach_on_timeout
    controller = AttachDetachController(force_after=math.inf) if never else AttachDetachController()
    return [controller, controller.gauges]


ENTRIES = (
    Entry("persistentvolume-attach-detach-controller", "attachdetach", _attach_detach),
    Entry(
        "persistentvolume-binder-controller",
        "persistentvolume-binder",
        lambda options: (
            ClaimBinder(provisioning=options.enable_dynamic_provisioning),
            VolumeReclaimer(),
            volume_gauges(),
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
