"""Recognising in one run the write or the object that a calm run has shown."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from pyinformer.api import ResourceType
from pyinformer.testing.perturbation.states import NAMESPACE
from pyinformer.testing.perturbation.traffic import Write

_NUMBER_OR_HASH = re.compile(r"(?<![a-z0-9])(\d+|[bcdf4-9]{8,10})(?![a-z0-9])")
"""Kubernetes spells a template's hash with these characters."""


def pattern_of(name: str, namespace: str) -> str:
    """Names that differ only in a number or a hash, such as `web-0` and `web-1`, are equivalent."""
    return _NUMBER_OR_HASH.sub("*", name.replace(namespace, NAMESPACE))


@dataclass(frozen=True)
class Target:
    """The objects of a resource whose names have one pattern.

    `*` alone stands for every name that is left to chance, which is any that is not in `stable`.
    """

    resource: ResourceType
    pattern: str
    stable: Collection[str]

    @classmethod
    def of(
        cls, resource: ResourceType, name: str, namespace: str, stable: frozenset[str]
    ) -> "Target":
        pattern = pattern_of(name, namespace)
        return cls(resource, pattern if pattern in stable else "*", stable)

    def covers(self, name: str, namespace: str) -> bool:
        pattern = pattern_of(name, namespace)
        return self.pattern == (pattern if pattern in self.stable else "*")

    def is_hit_by(self, write: Write, namespace: str) -> bool:
        return write.resource == self.resource and self.covers(write.name, namespace)

    @property
    def id(self) -> str:
        return f"{self.resource.plural}/{self.pattern}"

    def __str__(self) -> str:
        kind = self.resource.kind
        return f"any {kind}" if self.pattern == "*" else f"{kind} {self.pattern}"


class Point(NamedTuple):
    """One write in a step. `number` counts those of the same sort that changed something."""

    target: Target
    verb: str
    subresource: str
    number: int

    def is_like(self, write: Write, namespace: str) -> bool:
        is_same_call = (write.verb, write.subresource) == (self.verb, self.subresource)
        return is_same_call and self.target.is_hit_by(write, namespace)

    @property
    def id(self) -> str:
        path = "/".join(filter(None, [self.target.id, self.subresource]))
        return f"{self.verb}:{path}" + (f":{self.number}" if self.number > 1 else "")

    def __str__(self) -> str:
        which = {1: "first", 2: "second", 3: "third"}.get(self.number)
        counted = f"{which} {self.verb}" if which else f"{self.verb} number {self.number}"
        part = f"the {self.subresource} of " if self.subresource else ""
        return f"{counted} of {part}{self.target}"
