"""The page at /metrics. The managers' series get the Go binary's labels and buckets here.

All of that is done by the scrape, in a thread, so it costs the controllers nothing.
"""

import platform
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import msgspec
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.samples import Sample

from kcm.group import Group
from kcm.metrics.queues import GO_QUEUES
from kcm.options import Options
from kcm.releases import NEWEST
from kcm.releases.gates import Features, gates_of
from kcm.settings import GO_NAME
from kcm_controllers.common.files import read_yaml
from pyinformer.client import ConfigError

# A bucket counts all below its bound, so leaving one out keeps the others right.
_EXTRA_BOUNDS = {
    "workqueue_queue_duration_seconds": ("100", "1000"),
    "workqueue_work_duration_seconds": ("100", "1000"),
    "rest_client_request_duration_seconds": ("0.01", "0.05"),
}
_LONGEST = "workqueue_longest_running_processor_seconds"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
GIT_VERSION = f"v1.{{}}.0+kcm.{version('pyinformer')}"
"""Fill in the release that kcm behaves as."""


def _build_info(release: int) -> Metric:
    """Its version is the release that kcm behaves as. The labels about Go's build are empty."""
    machine = platform.machine()
    labels = {
        **dict.fromkeys(["build_date", "git_commit", "git_tree_state", "go_version"], ""),
        "compiler": sys.implementation.name,
        "git_version": GIT_VERSION.format(release),
        "major": "1",
        "minor": str(release),
        "platform": f"{sys.platform}/{_ARCHITECTURES.get(machine, machine)}",
    }
    family = Metric("kubernetes_build_info", "1, with the version in its labels.", "gauge")
    family.add_sample(family.name, labels, 1)
    return family


def _feature_states(features: Features) -> Metric:
    text, by = "1 for each feature gate that is on, else 0.", ["name", "stage"]
    family = GaugeMetricFamily("kubernetes_feature_enabled", text, labels=by)
    for name, gate in gates_of(features.release).items():
        stage = "" if gate.stage == "ga" else gate.stage.upper()
        family.add_metric([name, stage], features.values[name])
    return family


def _allowed_values(options: Options) -> dict[str, dict[str, list[str]]]:
    """The values that labels are limited to, by metric and label."""
    given = dict(options.allow_metric_labels)
    if not given and (file := options.allow_metric_labels_manifest):
        try:
            given = msgspec.convert(read_yaml(file), dict[str, str])
        except OSError as error:
            raise ConfigError(f"cannot read {file}: {error.strerror}") from None
        except (ValueError, msgspec.ValidationError) as error:
            raise ConfigError(f"{file}: {error}") from None
    allowed: dict[str, dict[str, list[str]]] = {}
    for key, values in given.items():
        metric, _, label = key.partition(",")
        allowed.setdefault(metric, {})[label] = [each.strip(" '") for each in values.split(",")]
    return allowed


def _full_name(family: Metric) -> str:
    """prometheus_client keeps a counter's name without its `_total`, and some of Go's have none."""
    return family.samples[0].name if family.type == "counter" else family.name


def _relabelled(family: Metric, allowed: Mapping[str, Sequence[str]]) -> Iterator[Sample]:
    is_of_queues, extra = family.name.startswith("workqueue_"), _EXTRA_BOUNDS.get(family.name, ())
    for sample in family.samples:
        if sample.labels.get("le") in extra:
            continue
        labels = dict(sample.labels)
        if is_of_queues and labels.pop("controller", ""):
            labels["name"] = GO_QUEUES.get(labels["name"], labels["name"])
        for label, values in allowed.items():
            if label in labels and labels[label] not in values:
                labels[label] = "unexpected"
        yield sample._replace(labels=labels)


def _added_up(samples: Iterable[Sample]) -> list[Sample]:
    """Two queues may have one name in Go, and two managers send requests to one server."""
    found: dict[object, Sample] = {}
    for sample in samples:
        if earlier := found.get(key := (sample.name, *sample.labels.items())):
            combine = max if sample.name == _LONGEST else sum
            sample = sample._replace(value=combine([earlier.value, sample.value]))
        found[key] = sample
    return list(found.values())


@dataclass
class _Collected:
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def _text(family: Metric) -> bytes:
    """prometheus_client adds `_total` to every counter's name in the two comment lines."""
    text = generate_latest(_Collected(family))
    if family.type == "counter" and _full_name(family) == family.name:
        return text.replace(f" {family.name}_total ".encode(), f" {family.name} ".encode(), 2)
    return text


class MetricsPage:
    """The constructor may read a file, and raises `ConfigError` if that is wrong."""

    def __init__(self, groups: Sequence[Group], options: Options) -> None:
        self._groups = groups
        self._disabled = options.disabled_metrics
        self._allowed = _allowed_values(options)

    def _families(self) -> Iterator[Metric]:
        features = self._groups[0].features
        yield _build_info(features.release if features else NEWEST)
        if features:
            yield _feature_states(features)
        text, by = "1 for each controller that runs in this process.", ["manager", "name"]
        running = GaugeMetricFamily("running_managed_controllers", text, labels=by)
        for group in self._groups:
            yield from group.manager.metrics.collect()
            for entry in group.running():
                running.add_metric([GO_NAME, entry.alias], 1)
        yield running
        yield from REGISTRY.collect()

    def render(self) -> bytes:
        merged: dict[str, Metric] = {}
        for family in self._families():
            if family.samples and (name := _full_name(family)) not in self._disabled:
                if name not in merged:
                    merged[name] = Metric(family.name, family.documentation, family.type)
                merged[name].samples += _relabelled(family, self._allowed.get(name, {}))
        for family in merged.values():
            family.samples = _added_up(family.samples)
        return b"".join(map(_text, merged.values()))
