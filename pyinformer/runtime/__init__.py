"""Controllers, and the manager that runs them."""

from pyinformer.client.pacing import Pacer
from pyinformer.runtime.attempts import Attempt
from pyinformer.runtime.background import BackgroundTask, TaskContext
from pyinformer.runtime.caches import CacheFilter, Caches, Index
from pyinformer.runtime.context import Context
from pyinformer.runtime.controller import Controller, Owned, PermanentError, Watch
from pyinformer.runtime.election import LeaderElection, LeadershipLost
from pyinformer.runtime.events import EventRecorder
from pyinformer.runtime.finalizers import Finalizer
from pyinformer.runtime.lifespan import Lifespan
from pyinformer.runtime.logs import ReconcileFilter
from pyinformer.runtime.manager import Manager
from pyinformer.runtime.needs import Permission
from pyinformer.runtime.ownership import AlreadyOwned
from pyinformer.runtime.predicates import generation_changed, labels_changed, labels_match
from pyinformer.runtime.serving import Serving
from pyinformer.runtime.webhooks.admission import Admission, Denied

__all__ = [
    "Admission",
    "AlreadyOwned",
    "Attempt",
    "BackgroundTask",
    "CacheFilter",
    "Caches",
    "Context",
    "Controller",
    "Denied",
    "EventRecorder",
    "Finalizer",
    "Index",
    "LeaderElection",
    "LeadershipLost",
    "Lifespan",
    "Manager",
    "Owned",
    "Pacer",
    "PermanentError",
    "Permission",
    "ReconcileFilter",
    "Serving",
    "TaskContext",
    "Watch",
    "generation_changed",
    "labels_changed",
    "labels_match",
]
