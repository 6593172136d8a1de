"""Everything that has been declared on a manager."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pyinformer.api import CustomResource, Resource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.client import Client
from pyinformer.runtime.cluster.caches import CacheFilter
from pyinformer.runtime.controller.controller import Controller
from pyinformer.runtime.controller.requirements import Needs, Permission
from pyinformer.runtime.controller.services import Around
from pyinformer.runtime.controller.tasks import BackgroundTask
from pyinformer.runtime.crds.definitions import definitions
from pyinformer.runtime.crds.naming import foreign_names, names
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.observe.trace import same_kind
from pyinformer.runtime.webhooks.admission import Webhook


def dns_label(name: str) -> str:
    """`name` as any object may be named, with room for a suffix."""
    label = re.sub(r"[^a-z0-9]", "-", name.lower())
    return (label if label[0].isalpha() else f"x{label}")[:55].rstrip("-")


@dataclass(kw_only=True)
class Blueprint:
    name: str
    clock: Callable[[], datetime]
    resync: float | None
    hold_timeout: float
    shutdown_timeout: float
    gc_freeze: bool
    namespace: str | None
    filters: tuple[CacheFilter, ...]
    permissions: tuple[Permission, ...]
    crds: tuple[type[CustomResource[Any, Any]], ...] | None
    around: Around | None
    stall_limit: float
    controllers: dict[str, tuple[Controller[Any], Client | None]] = field(default_factory=dict)
    tasks: dict[str, tuple[BackgroundTask, Client | None]] = field(default_factory=dict)
    webhooks: dict[str, Webhook] = field(default_factory=dict)
    lifespans: list[Lifespan[Any]] = field(default_factory=list)

    @property
    def needs(self) -> list[Needs]:
        return [each._needs for each, _ in self.controllers.values()] + [
            task._needs for task, _ in self.tasks.values()
        ]

    @property
    def dns_name(self) -> str:
        return dns_label(self.name)

    @property
    def own_kinds(self) -> tuple[type[CustomResource[Any, Any]], ...]:
        """The kinds whose CRDs are this manager's to install."""
        if self.crds is not None:
            return self.crds
        reconciled = (controller.kind for controller, _ in self.controllers.values())
        return tuple(kind for kind in reconciled if issubclass(kind, CustomResource))

    def definitions(self) -> list[CustomResourceDefinition]:
        return definitions(self.own_kinds)

    def own_class(self, kind: type[Resource]) -> type[Resource] | None:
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
