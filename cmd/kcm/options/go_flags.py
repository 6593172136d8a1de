"""The Go binary's flags that have no field in `Options`.

They are the worker counts, the flags that cannot matter to kcm, and those that it must refuse
because ignoring them would change what happens.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kcm.options.flag_types import BOOLEAN, Integer, boolean, duration, integer
from kcm.options.release_flags import release

_WORKERS = {
    "cron-job": "cronjob",
    "daemonset": "daemonset",
    "deployment": "deployment",
    "device-taint-eviction": "device-taint-eviction-controller",
    "disruption": "disruption",
    "endpoint": "endpoint",
    "ephemeralvolume": "ephemeral-volume",
    "gc": "garbagecollector",
    "horizontal-pod-autoscaler": "horizontalpodautoscaling",
    "job": "job",
    "namespace": "namespace",
    "rc": "replicationcontroller",
    "replicaset": "replicaset",
    "resource-quota": "resourcequota",
    "resourceclaim": "resource-claim-controller",
    "service-endpoint": "endpointslice",
    "serviceaccount-token": "serviceaccount-token",
    "statefulset": "statefulset",
    "ttl-after-finished": "ttl-after-finished",
}
WORKERS = {f"concurrent-{word}-syncs": alias for word, alias in _WORKERS.items()} | {
    "mirroring-concurrent-service-endpoint-syncs": "endpointslicemirroring"
}
MAX_WORKERS = 1000
# The Go binary refuses to start these without workers. The others it runs, and they do nothing.
_NEED_WORKERS = """
    cronjob daemonset device-taint-eviction-controller endpointslice endpointslicemirroring
    ephemeral-volume horizontalpodautoscaling job resource-claim-controller statefulset
"""

Parse = Callable[[str], object]

IGNORED: dict[str, dict[str, Parse]] = {
    "kcm has no Go profiler": {"profiling": boolean, "contention-profiling": boolean},
    "kcm speaks JSON": {"kube-api-content-type": str},
    "kcm serves HTTP/1.1 alone": {
        "disable-http2-serving": boolean,
        "http2-max-streams-per-connection": integer,
    },
    "kcm always permits it": {"permit-address-sharing": boolean},
    "kcm acts on each change as it comes": {
        "attach-detach-reconcile-sync-period": duration,
        "controller-start-interval": duration,
        "disable-attach-detach-reconcile-sync": boolean,
        "namespace-sync-period": duration,
        "pvclaimbinder-sync-period": duration,
    },
    "kcm has no in-tree volume plug-ins": {
        "external-cloud-volume-plugin": str,
        "flex-volume-plugin-dir": str,
        "pv-recycler-increment-timeout-nfs": integer,
        "pv-recycler-minimum-timeout-hostpath": integer,
        "pv-recycler-minimum-timeout-nfs": integer,
        "pv-recycler-pod-template-filepath-hostpath": str,
        "pv-recycler-pod-template-filepath-nfs": str,
        "pv-recycler-timeout-increment-hostpath": integer,
    },
    "the Go binary has deprecated it": {
        "allow-untagged-cloud": boolean,
        "node-sync-period": duration,
    },
    "a cloud provider gets one call at a time": {"concurrent-service-syncs": integer},
    "kcm lacks that controller": {"concurrent-validating-admission-policy-status-syncs": integer},
    "no controller depends on it": {"min-compatibility-version": release},
    "kcm hides no metric": {"show-hidden-metrics-for-version": str},
    "kcm logs unbuffered, to standard error, at one level": {
        "log-flush-frequency": duration,
        "log-json-info-buffer-size": str,
        "log-json-split-stream": boolean,
        "log-text-info-buffer-size": str,
        "log-text-split-stream": boolean,
        "vmodule": str,
    },
}

REFUSED: dict[str, tuple[Parse, Callable[[Any], object], str]] = {
    "enable-hostpath-provisioner": (boolean, bool, "kcm has no in-tree volume plug-ins"),
}
"""For each flag: its parser, whether a value is refused, and the reason."""


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Workers, by default as many as in the Go binary").add_argument
    for flag, alias in WORKERS.items():
        add(
            f"--{flag}", type=Integer(1) if alias in _NEED_WORKERS.split() else integer, metavar="N"
        )
    hidden = {flag: parse for flags in IGNORED.values() for flag, parse in flags.items()}
    hidden |= {flag: parse for flag, (parse, _, _) in REFUSED.items()}
    for flag, parse in hidden.items():
        options: dict[str, Any] = BOOLEAN if parse is boolean else {"type": parse}
        parser.add_argument(f"--{flag}", **options, help=argparse.SUPPRESS)


def take_from(given: dict[str, Any]) -> dict[str, Any]:
    """Removes these flags from parsed arguments, and returns those that were given, by flag."""
    flags = [*WORKERS, *REFUSED, *(flag for each in IGNORED.values() for flag in each)]
    values = {flag: given.pop(flag.replace("-", "_")) for flag in flags}
    return {flag: value for flag, value in values.items() if value is not None}


def refusals(given: Mapping[str, object]) -> Iterator[str]:
    for flag, (_, is_refused, reason) in REFUSED.items():
        if flag in given and is_refused(given[flag]):
            yield f"argument --{flag}: not supported, since {reason}"


def warnings(given: Mapping[str, Any]) -> Iterator[str]:
    for reason, flags in IGNORED.items():
        yield from (f"--{flag} has no effect: {reason}" for flag in flags if flag in given)
    for flag in WORKERS.keys() & given.keys():
        if given[flag] > MAX_WORKERS:
            yield f"--{flag} is lowered to {MAX_WORKERS}"
