"""The binder's metrics: how many volumes and claims there are, and how long provisioners take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kcm_controllers.common.metrics import GaugeTask, ScrapedGauge, census, counter, histogram
from kcm_controllers.storage.binder.matching import class_of
from kcm_controllers.storage.operation_times import SECONDS, OperationTimes
from pyinformer import Index
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.client import KubernetesError

Labels = list[tuple[str, ...]]

NO_PLUGIN = "N/A"
# The Go binary's binder knows only these plug-ins, so it counts even CSI volumes under `N/A`.
_PLUGINS = {
    "host_path": "kubernetes.io/host-path",
    "nfs": "kubernetes.io/nfs",
    "portworx_volume": "kubernetes.io/portworx-volume",
}

_BY = "plugin_name", "operation_name"
_SECONDS = histogram(
    "volume_operation_total_seconds",
    "From asking for a volume until its claim is bound, or from its release until it is gone.",
    *_BY,
    bounds=SECONDS,
)
_ERRORS = counter("volume_operation_total_errors", "Failures in those operations.", *_BY)
_DEFAULTS = counter("retroactive_storageclass_total", "Writes of the default class.").labels()
_FAILED_DEFAULTS = counter("retroactive_storageclass_errors_total", "Those that failed.").labels()


@contextmanager
def counting_default_class() -> Iterator[None]:
    _DEFAULTS.value += 1
    try:
        yield
    except KubernetesError:
        _FAILED_DEFAULTS.value += 1
        raise


class VolumeOperations(OperationTimes):
    """Provisioning or deleting. The labels are the provisioner and the operation."""

    def succeeded(self, key: str) -> None:
        if ended := self.end(key):
            _SECONDS.labels(*ended[0]).observe(ended[1])

    def failed(self, key: str) -> None:
        if labels := self.labels(key):
            _ERRORS.labels(*labels).value += 1


def _by_plugin(volume: PersistentVolume) -> Labels:
    plugins = (name for field, name in _PLUGINS.items() if getattr(volume.spec, field))
    return [(next(plugins, NO_PLUGIN), volume.spec.volume_mode or "Filesystem")]


def _volumes(state: str) -> tuple[ScrapedGauge, Index[PersistentVolume]]:
    def labels(volume: PersistentVolume) -> Labels:
        is_counted = (volume.status.phase == "Bound") == (state == "bound")
        return [(volume.spec.storage_class_name or "",)] if is_counted else []

    name, text = f"pv_collector_{state}_pv_count", f"Volumes that are {state}."
    return ScrapedGauge(name, text, "storage_class"), Index(PersistentVolume, name, labels)


def _claims(state: str) -> tuple[ScrapedGauge, Index[PersistentVolumeClaim]]:
    def labels(claim: PersistentVolumeClaim) -> Labels:
        if (claim.status.phase == "Bound") != (state == "bound"):
            return []
        return [(claim.namespace, class_of(claim), claim.spec.volume_attributes_class_name or "")]

    name, text = f"pv_collector_{state}_pvc_count", f"Claims that are {state}."
    by = "namespace", "storage_class", "volume_attributes_class"
    return ScrapedGauge(name, text, *by), Index(PersistentVolumeClaim, name, labels)


_TOTAL = ScrapedGauge("pv_collector_total_pv_count", "Volumes.", "plugin_name", "volume_mode")
_COUNTS: list[tuple[ScrapedGauge, Index[Any]]] = [
    (_TOTAL, Index(PersistentVolume, "plugin-and-mode", _by_plugin)),
    *(each(state) for each in (_volumes, _claims) for state in ("bound", "unbound")),
]


def volume_gauges() -> GaugeTask:
    return census("persistentvolume-gauges", _COUNTS)
