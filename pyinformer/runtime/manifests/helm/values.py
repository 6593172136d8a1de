"""A chart's values, each with its default, its comment and its schema."""

import json
import re
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any, Literal, NamedTuple

from pyinformer.api.core import v1 as core
from pyinformer.client import go_yaml
from pyinformer.runtime.crds.constraints import INT_OR_STRING, Node
from pyinformer.runtime.crds.schemas import schema_of_type
from pyinformer.runtime.manifests.documents import Document, managers_container
from pyinformer.runtime.manifests.helm.templates import constant

_Texts = dict[str, str]
_IMAGE = re.compile(r"(?P<repository>.*?)(?:[:@](?P<tag>[^/]*))?")
_DEFAULTS = """\
{{/* A values.yaml that you have changed is kept, so it may lack values that came later. */}}
{{- define "{NAME}.defaults" }}
LINES
{{- end }}

{{- define "{NAME}.default" }}
{{- if kindIs "map" (first .) }}
{{- if kindIs "invalid" (index (first .) (index . 1)) }}
{{- $_ := set (first .) (index . 1) (last .) }}
{{- end }}
{{- end }}
{{- end }}
"""


class Value(NamedTuple):
    path: str
    annotation: Any
    default: Any
    comment: str = ""


def _split_image(image: str) -> tuple[str, str]:
    """A digest counts as the tag, or as its end."""
    parts = _IMAGE.fullmatch(image)
    return (parts["repository"], parts["tag"] or "") if parts else (image, "")


def values_of(deployment: Document) -> list[Value]:
    pod, container = deployment["spec"]["template"]["spec"], managers_container(deployment)
    repository, tag = _split_image(container["image"])
    policies = Literal["", "Always", "IfNotPresent", "Never"]
    return [
        Value("replicaCount", int, deployment["spec"]["replicas"]),
        Value("image.repository", str, repository),
        Value("image.tag", int | str, tag, "A tag or a digest. If it is empty, the appVersion."),
        Value("image.pullPolicy", policies, ""),
        Value("imagePullSecrets", list[core.LocalObjectReference], []),
        Value("serviceAccount.create", bool, True),
        Value("serviceAccount.automount", bool, True, "The manager's own pods always mount it."),
        Value("serviceAccount.annotations", _Texts, {}),
        Value("serviceAccount.name", str, "", "If it is empty, the manager's name."),
        Value("podAnnotations", _Texts, {}),
        Value("podLabels", _Texts, {}),
        Value("podSecurityContext", core.PodSecurityContext, pod["securityContext"]),
        Value("securityContext", core.SecurityContext, container["securityContext"]),
        Value("resources", core.ResourceRequirements, container["resources"]),
        Value("livenessProbe", core.Probe, {}, "These change the probes, as {periodSeconds: 30}."),
        Value("readinessProbe", core.Probe, {}),
        Value("args", list[str], [], "Further flags of `pyinformer run`, as [--log-level=debug]."),
        Value("env", list[core.EnvVar], [], "As in a container: [{name: REGION, value: north}]."),
        Value("envFrom", list[core.EnvFromSource], []),
        Value("volumes", list[core.Volume], []),
        Value("volumeMounts", list[core.VolumeMount], []),
        Value("nodeSelector", _Texts, {}),
        Value("tolerations", list[core.Toleration], []),
        Value("affinity", core.Affinity, {}),
        Value("topologySpreadConstraints", list[core.TopologySpreadConstraint], []),
        Value("priorityClassName", str, ""),
        Value("podDisruptionBudget.enabled", bool, True),
        Value("podDisruptionBudget.maxUnavailable", int | str, 1),
        Value("podDisruptionBudget.minAvailable", int | str, "", "If set, it holds instead."),
        Value("metrics.secure", bool, True, "Without it, anyone can read them, over plain HTTP."),
        Value("metrics.service.annotations", _Texts, {}),
        Value("metrics.serviceMonitor.enabled", bool, False, "It needs the Prometheus operator."),
        Value("metrics.serviceMonitor.labels", _Texts, {}, "Those that your Prometheus selects."),
        Value("metrics.serviceMonitor.interval", str, "30s"),
        Value("metrics.serviceMonitor.tlsConfig", dict, {}, "By default, nothing is verified."),
        Value("metrics.prometheusRule.enabled", bool, False, "Alerts, for the same operator."),
        Value("metrics.prometheusRule.labels", _Texts, {}),
        Value("metrics.dashboard.enabled", bool, False, "A ConfigMap for Grafana's sidecar."),
        Value("metrics.dashboard.labels", _Texts, {}),
    ]


def values_file(values: Iterable[Value]) -> str:
    def lines() -> Iterator[str]:
        opened: set[tuple[str, ...]] = set()
        for each in values:
            *parents, name = each.path.split(".")
            for depth, parent in enumerate(parents):
                if (path := tuple(parents[: depth + 1])) not in opened:
                    opened.add(path)
                    yield f"{'  ' * depth}{parent}:\n"
            comment = f"# {each.comment}\n" if each.comment else ""
            yield indent(comment + go_yaml.dump([{name: each.default}]), "  " * len(parents))

    return "".join(lines())


def defaults_file(values: Iterable[Value], name: str) -> str:
    """Defines the template `<name>.defaults`, which every other one includes first."""
    defaults: dict[str, Any] = {}
    for each in values:
        parts = each.path.split(".")
        defaults |= {".".join(parts[:end]): {} for end in range(1, len(parts))}
        defaults[each.path] = each.default
    del defaults["resources"]  # A user may want none.
    lines = []
    for path, default in defaults.items():
        owner, _, key = f".Values.{path}".rpartition(".")
        lines.append(
            f'{{{{- include "{name}.default" (list {owner} "{key}" {constant(default)}) }}}}'
        )
    return _DEFAULTS.replace("LINES", "\n".join(lines)).replace("{NAME}", name)


def _closed() -> Node:
    return {"type": ["object", "null"], "additionalProperties": False, "properties": {}}


def _json_schema(node: Node) -> Node:
    """Helm's form of a structural schema. It refuses unknown members, and takes null for unset."""
    if INT_OR_STRING in node:
        is_quantity = "pattern" in node
        return {"type": ["number" if is_quantity else "integer", "string", "null"]} | {
            key: node[key] for key in node.keys() & {"pattern"}
        }
    schema: Node = {"type": [node["type"], "null"]} if "type" in node else {}
    if "enum" in node:
        schema["enum"] = [*node["enum"], None]
    if members := node.get("properties"):
        return _closed() | {
            "properties": {key: _json_schema(each) for key, each in members.items()}
        }
    for part in node.keys() & {"items", "additionalProperties"}:
        schema[part] = _json_schema(node[part])
    return schema


def schema_file(values: Iterable[Value], others: Iterable[str]) -> str:
    """`others` are top-level values that are not the manager's, and may hold anything."""
    root = _closed()
    for each in values:
        *parents, name = each.path.split(".")
        owner = root
        for parent in parents:
            owner = owner["properties"].setdefault(parent, _closed())
        owner["properties"][name] = _json_schema(schema_of_type(each.annotation))
    members = root["properties"]
    members["replicaCount"] |= {"minimum": 0}
    members["replicas"] = members["replicaCount"]
    members["image"]["type"].append("string")
    # A chart that depends on this one passes these two.
    for name in sorted({"global", "enabled", *others}):
        members.setdefault(name, {})
    lines = (f"    {json.dumps(name)}: {json.dumps(each)}" for name, each in members.items())
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "additionalProperties": False}
    return (
        f'{{\n  {json.dumps(head)[1:-1]},\n  "properties": {{\n' + ",\n".join(lines) + "\n  }\n}\n"
    )
