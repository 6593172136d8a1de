"""The two garbage collectors, the namespace controller and the storage version migrator."""

from kcm.catalogue.entry import Entry, ForServer, Part, Server, Skipped
from kcm.options import Options
from kcm_controllers.lifecycle.garbagecollector import GarbageCollector
from kcm_controllers.lifecycle.namespace import NamespaceController
from kcm_controllers.lifecycle.podgc import PodGarbageCollector
from kcm_controllers.lifecycle.storage_migration import StorageMigrator
from pyinformer.api.storagemigration.v1 import StorageVersionMigration


def _garbage_collector(options: Options) -> GarbageCollector:
    if not options.enable_garbage_collector:
        raise Skipped("--enable-garbage-collector is false")
    return GarbageCollector(
        workers=options.workers_of("garbagecollector") or GarbageCollector.WORKERS
    )


def _pod_garbage_collector(options: Options, server: Server) -> Part:
    tracks = server.features["PodObservedGenerationTracking"]
    return PodGarbageCollector(options.terminated_pod_gc_threshold, tracks_generations=tracks)


def _migrator(_: Options, server: Server) -> Part:
    kind = server.served(StorageVersionMigration)
    return StorageMigrator(kind, updates_crds=server.features.release >= 36)


ENTRIES = (
    Entry(
        "garbage-collector-controller",
        "garbagecollector",
        _garbage_collector,
        account="generic-garbage-collector",
        rate_factors=(2, 1),
    ),
    Entry(
        "namespace-controller", "namespace", lambda _: NamespaceController(), rate_factors=(20, 100)
    ),
    Entry("pod-garbage-collector-controller", "podgc", ForServer(_pod_garbage_collector)),
    Entry(
        "storage-version-migrator-controller",
        "svm",
        ForServer(_migrator, {StorageVersionMigration: ("v1beta1", "v1alpha1")}),
        gates=("StorageVersionMigrator",),
        rate_factors=(20, 100),
    ),
)
