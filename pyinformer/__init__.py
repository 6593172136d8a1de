"""Kubernetes informers, work queues and controllers for asyncio.

The names for daily use are here. The rest are in `pyinformer.api`, `.client`, `.cache`,
`.workqueue`, `.runtime` and `.testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyinformer.api import CustomResource, Model, is_ready, ready_condition
    from pyinformer.cache import (
        DeltaFIFO,
        Indexer,
        Reflector,
        SharedInformer,
        SharedInformerFactory,
    )
    from pyinformer.client import Client, load_yaml
    from pyinformer.runtime import (
        Context,
        Controller,
        DaemonContext,
        Finalizer,
        Index,
        Manager,
        Owned,
        PermanentError,
        Referenced,
        RetryAfter,
        Watch,
        field_changed,
    )
    from pyinformer.workqueue import RateLimitingQueue

__all__ = [
    "Client",
    "Context",
    "Controller",
    "CustomResource",
    "DaemonContext",
    "DeltaFIFO",
    "Finalizer",
    "Index",
    "Indexer",
    "Manager",
    "Model",
    "Owned",
    "PermanentError",
    "RateLimitingQueue",
    "Referenced",
    "Reflector",
    "RetryAfter",
    "SharedInformer",
    "SharedInformerFactory",
    "Watch",
    "field_changed",
    "is_ready",
    "load_yaml",
    "ready_condition",
]

if not TYPE_CHECKING:
    # Imported on first use, since every run of pytest passes through here to load the plugin.
    _LAYERS = ("api", "client", "workqueue", "cache", "runtime")

    def __getattr__(name):
        if name in _LAYERS:
            return import_module(f"{__name__}.{name}")
        if name in __all__:
            for layer in map(__getattr__, _LAYERS):
                if name in layer.__all__:
                    return globals().setdefault(name, getattr(layer, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
