"""A Helm chart of a manager's objects."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from textwrap import indent
from typing import Any

import yaml

from pyinformer.api import Resource
from pyinformer.client import go_yaml
from pyinformer.runtime.manifests.documents import (
    Document,
    File,
    by_file_name,
    documents_of,
    managers_container,
    managers_deployment,
    placeholder,
)
from pyinformer.runtime.manifests.installation import Installation

_NO_VALUE = "<no value>"
"""Helm deletes these words from whatever a template renders."""

_ENV_FIELD = "{{- with .Values.env }}\nenv: {{ toJson . }}\n{{- end }}"
_ENV_ITEMS = "{{- range .Values.env }}\n- {{ toJson . }}\n{{- end }}"
_ENV_VALUE = """\
# Further variables, as in a container, such as [{name: REGION, value: north}].
env: []
"""


def _escaped(text: str) -> str:
    return text.replace("{{", '{{ "{{" }}')


def _with_text_changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of `value` in which each string, keys included, has gone through `change`."""
    if isinstance(value, dict):
        return {change(key): _with_text_changed(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_changed(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class _Templates:
    """Writes documents as templates. Template actions are placeholders until text is escaped."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._prefix = placeholder()
        self._sources: list[str] = []

    def insert(self, source: str) -> str:
        """A placeholder for template source. Source of several lines replaces its whole line."""
        self._sources.append(source)
        return f"{self._prefix}x{len(self._sources) - 1}"

    def _text(self, text: str) -> str:
        if self._namespace in text:
            parts = filter(None, re.split(f"({self._namespace})", text))
            terms = [
                ".Release.Namespace" if part == self._namespace else json.dumps(part)
                for part in parts
            ]
            joined = terms[0] if len(terms) == 1 else f"print {' '.join(terms)}"
            return self.insert(f"{{{{ {joined} | toJson }}}}")
        if _NO_VALUE in text:
            quoted = yaml.safe_dump(text, default_style='"', width=math.inf).rstrip()
            return self.insert(_escaped(quoted.replace("<", r"\x3C")))
        return text

    def _line(self, line: str) -> str:
        pattern = rf"{self._prefix}x(\d+)"
        if (found := re.search(pattern, line)) and "\n" in (source := self._sources[int(found[1])]):
            return indent(source, line.removesuffix(line.lstrip()))
        return re.sub(pattern, lambda each: self._sources[int(each[1])], line)

    def write(self, documents: list[Document]) -> str:
        text = _escaped(go_yaml.dump(_with_text_changed(documents, self._text)))
        return "\n".join(map(self._line, text.split("\n")))


def _take_values(deployment: Document, templates: _Templates) -> Document:
    """Makes `deployment` refer to the chart's values, and returns their defaults."""
    container = managers_container(deployment)
    owners = {"image": container, "replicas": deployment["spec"], "resources": container}
    values = {name: owner[name] for name, owner in owners.items()}
    for name, owner in owners.items():
        owner[name] = templates.insert(f"{{{{ toJson .Values.{name} }}}}")
    if own := container.get("env"):
        container["env"] = [*own, templates.insert(_ENV_ITEMS)]
    else:
        container["env"] = templates.insert(_ENV_FIELD)
    return values


def chart(objects: Iterable[Resource], where: Installation) -> Iterator[File]:
    """`where.namespace` is a placeholder, and becomes the release's namespace."""
    documents, templates = documents_of(objects), _Templates(where.namespace)
    values = _take_values(managers_deployment(documents, where), templates)
    about = {"apiVersion": "v2", "name": where.name, "version": "0.1.0"}
    yield File("Chart.yaml", go_yaml.dump([about]), is_editable=True)
    yield File("values.yaml", go_yaml.dump([values]) + _ENV_VALUE, is_editable=True)
    for document in documents:
        # Helm's crds/ directory is neither rendered nor upgraded, so CRDs are templates. Deleting
        # one would delete every object of its kind.
        if document["kind"] == "CustomResourceDefinition":
            document["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    for name, group in by_file_name(documents).items():
        yield File(f"templates/{name}", templates.write(group))
