"""Which objects a reflector or an informer follows."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypedDict, TypeVar

from pyinformer.api import FieldSelector, PartialObjectMetadata, Resource, Selector

T = TypeVar("T", bound=Resource)


class Filters(TypedDict):
    namespace: str | None
    selector: Selector
    field_selector: FieldSelector


class Part(Protocol):
    """The namespaces whose objects are stored. They may change at any time."""

    def keeps(self, namespace: str) -> bool: ...

    @property
    def shard_selector(self) -> str:
        """It selects at least those namespaces, or is empty. A server may ignore it."""


@dataclass
class Scope(Generic[T]):
    kind: type[T]
    namespace: str | None
    selector: Selector
    field_selector: FieldSelector
    part: Part | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.kind, "resource_type"):
            raise TypeError(f"{self.kind!r} is not a kind; use a class like Pod")

    @property
    def filters(self) -> Filters:
        return Filters(
            namespace=self.namespace, selector=self.selector, field_selector=self.field_selector
        )

    def covers_namespace(self, namespace: str) -> bool:
        if namespace and self.namespace and namespace != self.namespace:
            return False
        return self.part is None or self.part.keeps(namespace)

    def selects(self, obj: Resource) -> bool:
        return (
            not self.selector or self.selector.matches(obj.metadata.labels)
        ) and self.field_selector.matches(obj)

    def __str__(self) -> str:
        text = str(self.kind.resource_type)
        if issubclass(self.kind, PartialObjectMetadata):
            text += " metadata"
        if self.namespace:
            text += f" in {self.namespace}"
        if terms := [str(term) for term in (self.selector, self.field_selector) if term]:
            text += f" where {','.join(terms)}"
        return text
