"""Everything that has been declared on a manager."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pyinformer.api import Resource
from pyinformer.client import Client
from pyinformer.runtime.background import BackgroundTask
from pyinformer.runtime.caches import CacheFilter
from pyinformer.runtime.controller import Controller
from pyinformer.runtime.lifespan import Lifespan
from pyinformer.runtime.needs import Needs, Permission
from pyinformer.runtime.webhooks.admission import Webhook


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
    crds: tuple[type[Resource], ...] | None
    controllers: dict[str, tuple[Controller[Any], Client | None]] = field(default_factory=dict)
    tasks: dict[str, tuple[BackgroundTask, Client | None]] = field(default_factory=dict)
    webhooks: dict[str, Webhook] = field(default_factory=dict)
    lifespans: list[Lifespan[Any]] = field(default_factory=list)

    @property
    def needs(self) -> list[Needs]:
        return [each._needs for each, _ in self.controllers.values()] + [
            task._needs for task, _ in self.tasks.values()
        ]

    def check_controller(self, name: str) -> None:
        if name not in self.controllers:
            raise LookupError(f"the manager {self.name!r} has no controller {name!r}")
