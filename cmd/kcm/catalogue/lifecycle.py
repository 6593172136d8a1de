"""The garbage collector, the namespace controller and the pod garbage collector."""

from kcm.catalogue.entry import Entry, Skipped
from kcm.options import Options
from kcm_controllers.lifecycle.garbagecollector import GarbageCollector
from kcm_controllers.lifecycle.namespace import NamespaceController
from kcm_controllers.lifecycle.podgc import PodGarbageCollector


def _garbage_collector(options: Options) -> GarbageCollector:
    if not options.enable_garbage_collector:
        raise Skipped("--enable-garbage-collector is false")
    return GarbageCollector(
        workers=options.workers_of("garbagecollector") or GarbageCollector.WORKERS
    )


ENTRIES = (
    Entry(
        "garbage-collector-controller",
        "garbagecollector",
        _garbage_collector,
        account="generic-garbage-collector",
    ),
    Entry("namespace-controller", "namespace", lambda _: NamespaceController()),
    Entry(
        "pod-garbage-collector-controller",
        "podgc",
        lambda options: PodGarbageCollector(options.terminated_pod_gc_threshold),
    ),
)
