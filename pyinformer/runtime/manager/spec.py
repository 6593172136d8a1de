"""Everything that has been declared on a manager."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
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
from pyinformer.runtime.crds.definitions import definitions, storage_versions
from pyinformer.runtime.crds.naming import foreign_names, names
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.settings import ManagerSettings
from pyinformer.runtime.webhooks.admission import Webhook
from pyinformer.runtime.webhooks.conversion import Converter, Kind

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def dns_label(name: str) -> str:
    """`name` in a form that is valid for any kind of object, with room for a suffix."""
    label = re.sub(r"[^a-z0-9]", "-", name.lower())
    return (label if label[0].isalpha() else f"x{label}")[:55].rstrip("-")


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
        if bool(namespace) + (namespaces is not None) + (selector is not None) > 1:
            raise ValueError("give only one of namespace, namespaces and namespace_selector")
        if isinstance(namespaces, str) or (namespaces is not None and not namespaces):
            raise ValueError('namespaces is a list that is not empty, such as ["shop", "blog"]')
        for each in namespaces or ():
            if not isinstance(each, str) or not _NAMESPACE.fullmatch(each):
                raise ValueError(f"{each!r} is not the name of a namespace")
        self.namespaces = tuple(dict.fromkeys(namespaces or filter(None, [namespace])))
        self.namespace_selector = Selector(selector or "") or None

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
    def own_kinds(self) -> tuple[type[CustomResource[Any, Any]], ...]:
        """The kinds whose CRDs are this manager's to install."""
        reconciled = [added.controller.kind for added in self.controllers.values()]
        reconciled += [source for source, _ in self.conversions]
        custom = (kind for kind in reconciled if issubclass(kind, CustomResource))
        return tuple(filterfalse(is_external, custom if self.crds is None else self.crds))

    def definitions(self) -> list[CustomResourceDefinition]:
        return definitions(self._with_converted_versions(self.own_kinds), self.conversions)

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
        """The class among `own_kinds` that stands for the same Kubernetes kind."""
        own = (each for each in self.own_kinds if same_kind(each.resource_type, kind.resource_type))
        return next(own, None)

    def names(self, kind: type[Resource]) -> ResourceType:
        """The kind with its plural and scope, as the manifests must name it."""
        if (own := self.own_class(kind)) is None:
            return foreign_names(kind)
        return replace(names(own), version=kind.resource_type.version)

    def check_controller(self, name: str) -> None:
        if name not in self.controllers:
            raise LookupError(f"the manager {self.name!r} has no controller {name!r}")
