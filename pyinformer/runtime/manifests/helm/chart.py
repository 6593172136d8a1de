"""The chart's files, and the places in the objects that its values reach."""

from collections.abc import Iterable, Iterator, Mapping

from pyinformer.api import Resource
from pyinformer.client import go_yaml
from pyinformer.runtime.manifests import metrics
from pyinformer.runtime.manifests.deployment import METRICS_FLAG
from pyinformer.runtime.manifests.documents import (
    Document,
    File,
    by_file_name,
    documents_of,
    managers_container,
    managers_deployment,
)
from pyinformer.runtime.manifests.helm.templates import Templates, constant
from pyinformer.runtime.manifests.helm.values import (
    defaults_file,
    schema_file,
    values_file,
    values_of,
)
from pyinformer.runtime.manifests.installation import Installation

_IMAGE = """\
{{- if kindIs "string" .Values.image }}
image: {{ toJson .Values.image }}
{{- else }}
{{- if kindIs "float64" .Values.image.tag }}
{{- fail "image.tag is a number, which loses its zeros; put it in quotes, or use --set-string" }}
{{- end }}
{{- $tag := toString .Values.image.tag | default .Chart.AppVersion }}
{{- $joint := hasPrefix "sha256:" $tag | ternary "@" ":" }}
image: {{ list .Values.image.repository $tag | compact | join $joint | toJson }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ toJson . }}
{{- end }}
{{- end }}"""
_BUDGET = """\
{{- if toString .Values.podDisruptionBudget.minAvailable }}
minAvailable: {{ toJson .Values.podDisruptionBudget.minAvailable }}
{{- else }}
maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
{{- end }}"""
_AUTOMOUNT = """\
{{- if not .Values.serviceAccount.automount }}
automountServiceAccountToken: false
{{- end }}"""
_REPLICAS = 'kindIs "invalid" .Values.replicas | ternary .Values.replicaCount .Values.replicas'
_HANDLERS = {"exec", "grpc", "httpGet", "tcpSocket"}
_SECURE = ".Values.metrics.secure"


def _probe(probe: Document, given: str) -> str:
    """Merges `given` into the probe, whose only handler gives way to one of another kind."""
    (handler,) = probe.keys() & _HANDLERS
    others = " ".join(f"{given}.{each}" for each in sorted(_HANDLERS - {handler}))
    base = f'omit {constant(probe)} (or {others} | empty | ternary "" "{handler}")'
    return f"mergeOverwrite ({base}) {given}"


class _Wiring:
    """Makes documents refer to the values."""

    def __init__(self, where: Installation) -> None:
        self.templates = Templates(where.namespace)
        self._where = where
        self._account = self.templates.json(f'.Values.serviceAccount.name | default "{where.name}"')

    def _add_labels(self, metadata: Document, value: str) -> None:
        """Selectors rely on the generated labels, so those win."""
        metadata["labels"] = self.templates.json(f"merge {constant(metadata['labels'])} {value}")

    def _choose(self, secure: str, plain: str) -> str:
        return self.templates.json(f'ternary "{secure}" "{plain}" {_SECURE}')

    def deployment(self, deployment: Document) -> None:
        templates, spec = self.templates, deployment["spec"]
        metadata, pod = spec["template"]["metadata"], spec["template"]["spec"]
        spec["replicas"] = templates.json(_REPLICAS)
        self._add_labels(metadata, ".Values.podLabels")
        templates.set_if(metadata, "annotations", ".Values.podAnnotations")
        pod["serviceAccountName"] = self._account
        templates.set_if(pod, "securityContext", ".Values.podSecurityContext")
        for key in "imagePullSecrets", "volumes", "tolerations", "topologySpreadConstraints":
            templates.extend(pod, key, f".Values.{key}")
        for key in "nodeSelector", "affinity", "priorityClassName":
            templates.set_if(pod, key, f".Values.{key}")
        self._container(managers_container(deployment))

    def _container(self, container: Document) -> None:
        templates, command = self.templates, container["command"]
        container["image"] = templates.insert(_IMAGE)
        command[command.index(METRICS_FLAG)] = self._choose(
            METRICS_FLAG, "--metrics-address=health"
        )
        for key in "args", "env", "envFrom", "volumeMounts":
            templates.extend(container, key, f".Values.{key}")
        for key in "securityContext", "resources":
            templates.set_if(container, key, f".Values.{key}")
        for key in "livenessProbe", "readinessProbe":
            container[key] = templates.json(_probe(container[key], f".Values.{key}"))

    def other(self, document: Document) -> str | None:
        """Returns the condition on which the document is rendered, if it has one."""
        templates, where, metadata = self.templates, self._where, document["metadata"]
        for subject in document.get("subjects", ()):
            if subject["name"] == where.name:
                subject["name"] = self._account
        if metadata["name"] in (metrics.reviewer_name(where), metrics.reader_name(where)):
            return _SECURE
        match document["kind"]:
            case "ServiceAccount":
                metadata["name"] = self._account
                templates.set_if(metadata, "annotations", ".Values.serviceAccount.annotations")
                document["automountServiceAccountToken"] = templates.insert(_AUTOMOUNT)
                return ".Values.serviceAccount.create"
            case "CustomResourceDefinition":
                # Helm's crds/ directory is neither rendered nor upgraded, so CRDs are templates.
                # Deleting one would delete every object of its kind.
                metadata.setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
            case "PodDisruptionBudget":
                document["spec"]["maxUnavailable"] = templates.insert(_BUDGET)
                return ".Values.podDisruptionBudget.enabled"
            case "Service" if metadata["name"] == where.metrics_name:
                templates.set_if(metadata, "annotations", ".Values.metrics.service.annotations")
                document["spec"]["ports"][0]["targetPort"] = self._choose("metrics", "health")
            case "ServiceMonitor":
                self._endpoint(*document["spec"]["endpoints"])
        return None

    def _endpoint(self, endpoint: Document) -> None:
        templates, given = self.templates, ".Values.metrics.serviceMonitor"
        endpoint["interval"] = templates.json(f"{given}.interval")
        endpoint["scheme"] = self._choose("https", "http")
        tls = f"({given}.tlsConfig | default {constant(endpoint['tlsConfig'])})"
        templates.set_if(endpoint, "tlsConfig", f"and {_SECURE} {tls}")
        credentials = constant(endpoint["authorization"])
        templates.set_if(endpoint, "authorization", f"and {_SECURE} {credentials}")

    def optional(self, document: Document, option: str) -> str:
        """Returns the condition of a document that is rendered only if `option` is enabled."""
        enabled = f".Values.metrics.{option}.enabled"
        if further := self.other(document):
            return f"and {enabled} {further}"
        self._add_labels(document["metadata"], f".Values.metrics.{option}.labels")
        return enabled


def chart(
    objects: Iterable[Resource],
    monitoring: Mapping[str, Iterable[Resource]],
    where: Installation,
    other_values: Iterable[str] = (),
) -> Iterator[File]:
    """`where.namespace` is a placeholder, and becomes the release's namespace.

    `other_values` are those that the user's own templates and subcharts take.
    """
    documents = documents_of(objects)
    deployment = managers_deployment(documents, where)
    values = values_of(deployment)
    about = {"apiVersion": "v2", "name": where.name, "version": "0.1.0"}
    yield File("Chart.yaml", go_yaml.dump([about]), is_editable=True)
    yield File("values.yaml", values_file(values), is_editable=True)
    yield File("values.schema.json", schema_file(values, other_values), is_editable=True)
    yield File("templates/_defaults.tpl", defaults_file(values, where.name))
    wiring = _Wiring(where)
    wiring.deployment(deployment)
    files = {
        name: [(each, wiring.other(each)) for each in group]
        for name, group in by_file_name(documents).items()
    }
    for option, group in monitoring.items():
        files[f"metrics-{option.lower()}.yaml"] = [
            (each, wiring.optional(each, option)) for each in documents_of(group)
        ]
    head = f'{{{{- include "{where.name}.defaults" . }}}}\n'
    for name, conditional in files.items():
        yield File(f"templates/{name}", head + wiring.templates.write(conditional))
