"""Writing documents as Helm's templates, in which users' text stays text."""

import json
import math
import re
from collections.abc import Callable, Iterable
from textwrap import indent
from typing import Any

import yaml

from pyinformer.client import go_yaml
from pyinformer.runtime.manifests.documents import Document, placeholder

_NO_VALUE = "<no value>"
"""Helm deletes these words from whatever a template renders."""


def _escaped(text: str) -> str:
    return text.replace("{{", '{{ "{{" }}')


def constant(data: Any) -> str:
    """The template expression for a JSON value."""
    if isinstance(data, dict):
        return (
            f"({' '.join(['dict', *(constant(each) for pair in data.items() for each in pair)])})"
        )
    if isinstance(data, list):
        return f"({' '.join(['list', *map(constant, data)])})"
    return json.dumps(data, ensure_ascii=False)


def _with_text_changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of `value` in which each string, keys included, has gone through `change`."""
    if isinstance(value, dict):
        return {change(key): _with_text_changed(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_changed(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class Templates:
    """Writes documents as templates. Template actions are placeholders until text is escaped."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._prefix = placeholder()
        self._sources: list[str] = []

    def insert(self, source: str) -> str:
        """A placeholder for template source. Source of several lines replaces its whole line."""
        self._sources.append(source)
        return f"{self._prefix}x{len(self._sources) - 1}"

    def json(self, pipeline: str) -> str:
        """A placeholder for the value of a pipeline."""
        return self.insert(f"{{{{ {pipeline} | toJson }}}}")

    def set_if(self, owner: Document, key: str, pipeline: str) -> None:
        """Gives `owner` the member `key` only if the pipeline's value is not empty."""
        owner[key] = self.insert(
            f"{{{{- with {pipeline} }}}}\n{key}: {{{{ toJson . }}}}\n{{{{- end }}}}"
        )

    def extend(self, owner: Document, key: str, pipeline: str) -> None:
        """Adds the pipeline's items to the list at `key`, which may be absent."""
        if owner.get(key):
            items = f"{{{{- range {pipeline} }}}}\n- {{{{ toJson . }}}}\n{{{{- end }}}}"
            owner[key] = [*owner[key], self.insert(items)]
        else:
            self.set_if(owner, key, pipeline)

    def _text(self, text: str) -> str:
        if self._namespace in text:
            parts = filter(None, re.split(f"({self._namespace})", text))
            terms = [
                ".Release.Namespace" if part == self._namespace else json.dumps(part)
                for part in parts
            ]
            joined = terms[0] if len(terms) == 1 else f"print {' '.join(terms)}"
            return self.json(joined)
        if _NO_VALUE in text:
            quoted = yaml.safe_dump(text, default_style='"', width=math.inf).rstrip()
            return self.insert(_escaped(quoted.replace("<", r"\x3C")))
        return text

    def _line(self, line: str) -> str:
        pattern = rf"{self._prefix}x(\d+)"
        if (found := re.search(pattern, line)) and "\n" in (source := self._sources[int(found[1])]):
            return indent(source, line.removesuffix(line.lstrip()))
        return re.sub(pattern, lambda each: self._sources[int(each[1])], line)

    def write(self, documents: Iterable[tuple[Document, str | None]]) -> str:
        """Each document comes with the pipeline that must be true for it to be rendered, if any."""
        parts: list[str] = []
        for document, condition in documents:
            text = _escaped(go_yaml.dump([_with_text_changed(document, self._text)]))
            text = "---\n" * bool(parts) + "\n".join(map(self._line, text.split("\n")))
            parts.append(
                f"{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n" if condition else text
            )
        return "".join(parts)
