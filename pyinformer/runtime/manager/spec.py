"""Everything that has been declared on a manager."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse
from typing import Any

from pyinformer.api import CustomResource, Resource, ResourceType, Selector
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.internal import is_external
from pyinformer.api.kinds import same_kind
from pyinformer.api.selectors import SelectorLike
from pyinformer.client import Client
from pyinformer.client.paths import one_namespace
from pyinformer.runtime.controller.controller import spec_of
from pyinformer.runtime.controller.requirements import Permission, Requirements
from pyinformer.runtime.controller.runners import AddedController, AddedTask
from pyinformer.runtime.controller.tasks import requirements_of
from pyinformer.runtime.conversion.converter import Converter
from pyinformer.runtime.crds.definitions import definitions, storage_versions
from pyinformer.runtime.crds.errors import DefinitionError
from pyinformer.runtime.crds.naming import foreign_names, names
from pyinformer.runtime.crds.versions import Kind
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.settings import ManagerSettings
from pyinformer.runtime.webhooks.admission import Webhook

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def dns_label(name: str) -> str:
    """`name` in a form that is valid for any kind of object, with room for a suffix."""
    label = re.sub(r"[^a-z0-9]", "-", name.lower())
    return (label if label[0].isalpha() else f"x{label}")[:55].rstrip("-")


def checked_namespace(name: object) -> str:
    if not isinstance(name, str) or not _NAMESPACE.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a namespace")
    return name


def checked_namespace_selector(source: SelectorLike) -> Selector:
    if not (selector := Selector(source)):
        raise ValueError("the namespace selector is empty; for every namespace, leave it out")
    return selector


def _class_among(classes: Iterable[Kind], kind: type[Resource]) -> Kind | None:
    # `crds=` may hold something that is no kind, which `definitions` reports by name.
    kinds = (each for each in classes if hasattr(each, "resource_type"))
    return next((each for each in kinds if same_kind(each.resource_type, kind.resource_type)), None)


@dataclass(kw_only=True)
class ManagerSpec(ManagerSettings):
    reads: tuple[type[Resource], ...]
    permissions: tuple[Permission, ...]
    crds: tuple[type[CustomResource[Any, Any]], ...] | None
    controllers: dict[str, AddedController] = field(default_factory=dict)
    tasks: dict[str, AddedTask] = field(default_factory=dict)
    webhooks: dict[str, Webhook] = field(default_factory=dict)
    conversions: dict[tuple[Kind, Kind], Callable[[Any], Any]] = field(default_factory=dict)
    clusters: dict[str, tuple[Client, float]] = field(default_factory=dict)
    """The client and the timeout of each added cluster."""
    lifespans: list[Lifespan[Any]] = field(default_factory=list)

    def limit_to(
        self, namespace: str | None, namespaces: Sequence[str] | None, selector: SelectorLike | None
    ) -> None:
        """Sets the namespaces that the manager follows, from at most one of three forms."""
        if not isinstance(namespace, str | None):
            raise TypeError("namespace= takes one namespace; for several, pass namespaces=")
        one_namespace(namespace)
        if namespace == "":
            raise ValueError("namespace is empty; for every namespace, leave it out")
        if sum(each is not None for each in (namespace, namespaces, selector)) > 1:
            raise ValueError("give only one of namespace, namespaces and namespace_selector")
        if isinstance(namespaces, str):
            raise ValueError('namespaces is a list that is not empty, such as ["shop", "blog"]')
        named = [*(namespaces or ())] if namespace is None else [namespace]
        if namespaces is not None and not named:
            raise ValueError("namespaces is a list that is not empty; for all, leave it out")
        self.namespaces = tuple(dict.fromkeys(map(checked_namespace, named)))
        self.namespace_selector = None if selector is None else checked_namespace_selector(selector)

    @property
    def requirements(self) -> list[Requirements]:
        """What the controllers and tasks need of the home cluster."""
        specs = (
            (spec_of(each.controller), each.runs_at_home) for each in self.controllers.values()
        )
        return [
            *(
                spec.requirements if at_home else spec.remote_requirements
                for spec, at_home in specs
            ),
            *(requirements_of(added.task) for added in self.tasks.values()),
        ]

    @property
    def dns_name(self) -> str:
        return dns_label(self.name)

    @property
    def own_kinds(self) -> list[Kind]:
        """The kinds whose CRDs are this manager's to install."""
        return list(filterfalse(is_external, self.crds or ()))

    @property
    def undecided_kinds(self) -> list[Kind]:
        """The controlled and converted kinds of which nothing says whose CRD they have."""
        controlled = (added.controller.kind for added in self.controllers.values())
        return [
            kind
            for kind in dict.fromkeys(chain(controlled, *self.conversions))
            if issubclass(kind, CustomResource)
            and not is_external(kind)
            and _class_among(self.crds or (), kind) is None
        ]

    def definitions(self) -> list[CustomResourceDefinition]:
        """Raises `DefinitionError` while a kind is undecided."""
        if undecided := self.undecided_kinds:
            listed = ", ".join(kind.__name__ for kind in (*(self.crds or ()), *undecided))
            raise DefinitionError(
                ", ".join(kind.__name__ for kind in undecided),
                f"say whose CRD this is. If it is yours, write Manager(..., crds=[{listed}]). "
                "If it is another project's, give the class external=True",
            )
        return self.definitions_of(self.own_kinds)

    def definitions_of(self, kinds: Iterable[Kind]) -> list[CustomResourceDefinition]:
        return definitions(self._with_converted_versions(kinds), self.conversions)

    def converter(self) -> Converter:
        kinds = [*self.own_kinds, *(source for source, _ in self.conversions)]
        versions = storage_versions(self._with_converted_versions(kinds), self.conversions)
        return Converter(self.conversions, versions)

    def _with_converted_versions(self, kinds: Iterable[Kind]) -> list[Kind]:
        return [
            version
            for kind in kinds
            for version in (kind, *(each for pair in self.conversions for each in pair))
            if version is kind or same_kind(version.resource_type, kind.resource_type)
        ]

    @property
    def serves_webhooks(self) -> bool:
        return bool(self.webhooks or self.conversions)

    def own_class(self, kind: type[Resource]) -> type[Resource] | None:
        """The class that states the plural and the scope of the same Kubernetes kind.

        It is one of `own_kinds`, or an undecided one if the manager has no `crds=` to go by.
        """
        return _class_among(self.undecided_kinds if self.crds is None else self.own_kinds, kind)

    def names(self, kind: type[Resource]) -> ResourceType:
        """The kind with its plural and scope, as the manifests must name it."""
        if (own := self.own_class(kind)) is None:
            return foreign_names(kind)
        return replace(names(own), version=kind.resource_type.version)

    def check_controller(self, name: str) -> None:
        if name not in self.controllers:
            raise LookupError(f"the manager {self.name!r} has no controller {name!r}")
