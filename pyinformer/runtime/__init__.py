"""Controllers, and the manager that runs them."""

from pyinformer._async.pacing import Pacer
from pyinformer.runtime.cluster.caches import Caches, Index
from pyinformer.runtime.cluster.events import EventRecorder
from pyinformer.runtime.controller.background.daemons import DaemonContext
from pyinformer.runtime.controller.background.tasks import BackgroundTask, TaskContext, Workers
from pyinformer.runtime.controller.context.context import Clusters, Context
from pyinformer.runtime.controller.declaring.controller import Controller, Owned, Referenced, Watch
from pyinformer.runtime.controller.declaring.finalizers import Finalizer
from pyinformer.runtime.controller.declaring.predicates import (
    field_changed,
    generation_changed,
    labels_changed,
    labels_match,
)
from pyinformer.runtime.controller.declaring.requirements import Permission
from pyinformer.runtime.controller.errors import (
    AlreadyOwned,
    ClusterUnavailable,
    Deferred,
    PermanentError,
    RetryAfter,
)
from pyinformer.runtime.manager.election import LeaderElection, LeadershipLost
from pyinformer.runtime.manager.lifespan import Lifespan
from pyinformer.runtime.manager.manager import Manager
from pyinformer.runtime.manager.sharding.settings import Sharding
from pyinformer.runtime.observe.logs import ReconcileFilter
from pyinformer.runtime.serving import Serving
from pyinformer.runtime.settings import Attempt, CacheFilter
from pyinformer.runtime.webhooks.admission import Admission, Denied

__all__ = [
    "Admission",
    "AlreadyOwned",
    "Attempt",
    "BackgroundTask",
    "CacheFilter",
    "Caches",
    "ClusterUnavailable",
    "Clusters",
    "Context",
    "Controller",
    "DaemonContext",
    "Deferred",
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
    "Referenced",
    "RetryAfter",
    "Serving",
    "Sharding",
    "TaskContext",
    "Watch",
    "Workers",
    "field_changed",
    "generation_changed",
    "labels_changed",
    "labels_match",
]
