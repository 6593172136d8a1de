"""Controllers, and the manager that runs them."""

from pyinformer.runtime.caches import Caches
from pyinformer.runtime.context import Context
from pyinformer.runtime.controller import Controller, Index, Watch
from pyinformer.runtime.events import EventRecorder
from pyinformer.runtime.manager import Manager

__all__ = ["Caches", "Context", "Controller", "EventRecorder", "Index", "Manager", "Watch"]
