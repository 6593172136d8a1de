"""Everything that has been declared on a manager."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any, NamedTuple

from pyinformer.api import CustomResource, Resource, ResourceType
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.internal import is_external
from pyinformer.api.kinds import same_kind
from pyinformer.client import Client
from pyinformer.runtime.checks import checked_kind
from pyinformer.runtime.controller.background.daemons import Daemon
from pyinformer.runtime.controller.background.tasks import BackgroundTask
from pyinformer.runtime.controller.declaring.controller import AddedController
from pyinformer.runtime.controller.declaring.requirements import Permission, Requirements
from pyinformer.runtime.conversion.converter import Converter
from pyinformer.runtime.crds.definitions import definitions, storage_versions
from pyinformer.runtime.crds.errors import DefinitionError
from pyinformer.runtime.crds.naming import foreign_names, names
from pyinformer.runtime.crds.versions import Kind
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.settings import ManagerSettings
from pyinformer.runtime.webhooks.admission import Webhook

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


def dns_label(name: str) -> str:
    """`name` in a form that is valid for any kind of object, with room for a suffix."""
    label = re.sub(r"[^a-z0-9]", "-", name.lower())
    return (label if label[0].isalpha() else f"x{label}")[:55].rstrip("-")


def _class_among(classes: Iterable[Kind], kind: type[Resource]) -> Kind | None:
    # `crds=` may hold something that is no kind, which `definitions` reports by name.
    kinds = (each for each in classes if hasattr(each, "resource_type"))
    return next((each for each in kinds if same_kind(each.resource_type, kind.resource_type)), None)


class AddedTask(NamedTuple):
    task: BackgroundTask | Daemon[Any]
    client: Client | None


@dataclass(eq=False, kw_only=True)
class ManagerSpec(ManagerSettings):
    """The fields that its constructor takes are the options of `Manager`."""

    reads: Sequence[type[Resource]] = ()
    """These kinds are added to `manager.caches`."""
    permissions: Sequence[Permission] = ()
    """These are added to the generated RBAC."""
    crds: Sequence[type[CustomResource[Any, Any]]] | None = None
    """The kinds, in every version, whose CRDs are this manager's to install. For its manifests,
    any other custom kind that it controls or converts must be `external`."""
    tracer_provider: "TracerProvider | None" = None
    """With this, each reconcile and each of its requests is an OpenTelemetry span."""

    def __post_init__(self, namespace: str | None) -> None:
        super().__post_init__(namespace)
        self.reads = tuple(map(checked_kind, self.reads))
        self.permissions = tuple(self.permissions)
        self.crds = None if self.crds is None else tuple(self.crds)
        if self.tracer_provider is not None:
            from pyinformer.runtime.controller.loop.spans import with_spans

            self.around = with_spans(self.tracer_provider, self.name, self.around)
        self.controllers: dict[str, AddedController] = {}
        self.tasks: dict[str, AddedTask] = {}
        self.webhooks: dict[str, Webhook] = {}
        self.conversions: dict[tuple[Kind, Kind], Callable[[Any], Any]] = {}
        self.clusters: dict[str, tuple[Client, float]] = {}
        """The client and the timeout of each added cluster."""
        self.lifespans: list[Lifespan[Any]] = []

    @property
    def requirements(self) -> list[Requirements]:
        """What the controllers and tasks need of the home cluster."""
        declared = ((a.controller.declaration, a.runs_at_home) for a in self.controllers.values())
        return [
            *(each if at_home else each.remote for each, at_home in declared),
            *(added.task.declaration for added in self.tasks.values()),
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
