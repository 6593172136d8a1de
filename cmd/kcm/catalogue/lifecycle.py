"""The controllers that remove what is finished with."""

from argparse import ArgumentParser, Namespace

from kcm.catalogue.entry import Entry, Skipped
from kcm.flag_types import BOOLEAN
from kcm_controllers.lifecycle.garbagecollector import GarbageCollector
from kcm_controllers.lifecycle.namespace import NamespaceController
from kcm_controllers.lifecycle.podgc import PodGarbageCollector


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--enable-garbage-collector",
        **BOOLEAN,
        default=True,
        help="run the garbage collector; must match the API server's flag (default: true)",
    )
    parser.add_argument(
        "--terminated-pod-gc-threshold",
        type=int,
        default=12500,
        metavar="N",
        help="how many finished pods to keep; 0 or less keeps all (default: 12500)",
    )


def _garbage_collector(flags: Namespace) -> GarbageCollector:
    if not flags.enable_garbage_collector:
        raise Skipped("--enable-garbage-collector is false")
    return GarbageCollector(workers=flags.concurrent_gc_syncs or GarbageCollector.WORKERS)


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
        lambda flags: PodGarbageCollector(flags.terminated_pod_gc_threshold),
    ),
)
