"""Everything that has been declared on a manager."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from pyinformer.api import CustomResource, Resource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.kinds import same_kind
from pyinformer.runtime.controller.controller import spec_of
from pyinformer.runtime.controller.requirements import Permission, Requirements
from pyinformer.runtime.controller.runners import AddedController, AddedTask
from pyinformer.runtime.controller.tasks import requirements_of
from pyinformer.runtime.crds.definitions import definitions
from pyinformer.runtime.crds.naming import foreign_names, names
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.settings import ManagerSettings
from pyinformer.runtime.webhooks.admission import Webhook


def dns_label(name: str) -> str:
    """`name` in a form that is valid for any kind of object, with room for a suffix."""
    label = re.sub(r"[^a-z0-9]", "-", name.lower())
    return (label if label[0].isalpha() else f"x{label}")[:55].rstrip("-")


@dataclass(kw_only=True)
class ManagerSpec(ManagerSettings):
    permissions: tuple[Permission, ...]
    crds: tuple[type[CustomResource[Any, Any]], ...] | None
    controllers: dict[str, AddedController] = field(default_factory=dict)
    tasks: dict[str, AddedTask] = field(default_factory=dict)
    webhooks: dict[str, Webhook] = field(default_factory=dict)
    lifespans: list[Lifespan[Any]] = field(default_factory=list)

    @property
    def requirements(self) -> list[Requirements]:
        return [
            *(spec_of(added.controller).requirements for added in self.controllers.values()),
            *(requirements_of(added.task) for added in self.tasks.values()),
        ]

    @property
    def dns_name(self) -> str:
        return dns_label(self.name)

    @property
    def own_kinds(self) -> tuple[type[CustomResource[Any, Any]], ...]:
        """The kinds whose CRDs are this manager's to install."""
        if self.crds is not None:
            return self.crds
        reconciled = (added.controller.kind for added in self.controllers.values())
        return tuple(kind for kind in reconciled if issubclass(kind, CustomResource))

    def definitions(self) -> list[CustomResourceDefinition]:
        return definitions(self.own_kinds)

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
