"""The attach/detach controller's metrics."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from kcm_controllers.common.metrics import GaugeTask, ScrapedGauge, counter, counting, histogram
from kcm_controllers.common.nodes import has_out_of_service_taint
from kcm_controllers.storage.attachdetach.desired_state import DesiredState
from kcm_controllers.storage.attachdetach.disks import attachment_name
from kcm_controllers.storage.operation_times import SECONDS, OperationTimes
from pyinformer import Index
from pyinformer.api.core.v1 import Node, PersistentVolume
from pyinformer.api.storage.v1 import VolumeAttachment
from pyinformer.runtime import Caches

Operation = Literal["volume_attach", "volume_detach"]
Desired = Callable[[Caches], Iterable[tuple[str, DesiredState]]]
"""Gives each managed node's name and desired state. A scrape calls it in a thread."""

_SECONDS = histogram(
    "storage_operation_duration_seconds",
    "From asking for an attach or a detach until the attacher reports its outcome.",
    *("volume_plugin", "operation_name", "migrated", "status"),
    bounds=SECONDS,
)
_FORCED = counter(
    "attach_detach_controller_attachdetach_controller_forced_detaches",
    "Detaches of volumes that were still mounted.",
    "reason",
)
_TOTAL = ScrapedGauge(
    "attachdetach_controller_total_volumes",
    "Attachments that are wanted, and that exist.",
    *("plugin_name", "state"),
)
_IN_USE = ScrapedGauge(
    "storage_count_attachable_volumes_in_use", "Pods' attachable volumes.", "node", "volume_plugin"
)


def _plugin(driver: str) -> str:
    return f"kubernetes.io/csi:{driver}"


class Operations:
    """Times each attach and detach that this process asks for."""

    def __init__(self) -> None:
        self._times = OperationTimes()

    def start(self, operation: Operation, attachment: VolumeAttachment, caches: Caches) -> None:
        source = attachment.spec.source
        volume = caches[PersistentVolume].get(source.persistent_volume_name or "")
        is_migrated = source.inline_volume_spec or (volume and not volume.spec.csi)
        labels = _plugin(attachment.spec.attacher), operation, "true" if is_migrated else "false"
        self._times.end(attachment.name)
        self._times.start(attachment.name, *labels)

    def end(self, name: str, succeeded: bool) -> None:
        if ended := self._times.end(name):
            _SECONDS.labels(*ended[0], "success" if succeeded else "fail-unknown").observe(ended[1])

    def note(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        known = new or old
        if known is None or (labels := self._times.labels(known.name)) is None:
            return
        is_attaching = "volume_attach" in labels
        if new is None or (is_attaching and new.status.attached):
            self.end(known.name, succeeded=is_attaching == (new is not None))
        elif _error(new, is_attaching) not in (None, _error(old, is_attaching)):
            # The attacher tries again, which is timed as another operation.
            self.end(known.name, succeeded=False)
            self._times.start(known.name, *labels)


def _error(attachment: VolumeAttachment | None, of_attaching: bool) -> object:
    if attachment is None:
        return None
    return attachment.status.attach_error if of_attaching else attachment.status.detach_error


def count_forced(deleted: Iterable[str], node: Node) -> None:
    mounted = {attachment_name(name, node.name) for name in node.status.volumes_in_use}
    if forced := len(mounted.intersection(deleted)):
        reason = "out-of-service" if has_out_of_service_taint(node) else "timeout"
        _FORCED.labels(reason).value += forced


def _if_attached(attachment: VolumeAttachment) -> list[tuple[str, str]]:
    labels = _plugin(attachment.spec.attacher), "actual_state_of_world"
    return [labels] if attachment.status.attached else []


_ATTACHED = Index(VolumeAttachment, "attached-by-plugin", _if_attached)


def _totals(desired: Desired, caches: Caches) -> dict[tuple[str, ...], float]:
    wanted = (each for _, state in desired(caches) for each in state.by_attachment.values())
    by_driver = Counter(each.disk.driver for each in wanted)
    totals = dict(counting(_ATTACHED)(caches))
    for driver, count in by_driver.items():
        totals[_plugin(driver), "desired_state_of_world"] = count
    return totals


def _in_use(desired: Desired, caches: Caches) -> dict[tuple[str, ...], float]:
    uses = Counter[tuple[str, str]]()
    for node, state in desired(caches):
        for wanted in state.by_attachment.values():
            uses[node, wanted.disk.driver] += len(wanted.pods)
    return {(node, _plugin(driver)): count for (node, driver), count in uses.items()}


def gauges(desired: Desired) -> GaugeTask:
    readings = {_TOTAL: partial(_totals, desired), _IN_USE: partial(_in_use, desired)}
    return GaugeTask("attachdetach-gauges", readings, reads=[Node], indexes=[_ATTACHED])
