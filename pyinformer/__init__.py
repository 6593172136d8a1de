"""Kubernetes informers, work queues and controllers for asyncio.

The names for daily use are here. The rest are in `pyinformer.api`, `.client`, `.cache`,
`.workqueue`, `.runtime` and `.testing`.
"""

from pyinformer.api import CustomResource, Model
from pyinformer.cache import DeltaFIFO, Indexer, Reflector, SharedInformer, SharedInformerFactory
from pyinformer.client import Client
from pyinformer.runtime import Context, Controller, Finalizer, Index, Manager, PermanentError, Watch
from pyinformer.workqueue import RateLimitingQueue

__all__ = [
    "Client",
    "Context",
    "Controller",
    "CustomResource",
    "DeltaFIFO",
    "Finalizer",
    "Index",
    "Indexer",
    "Manager",
    "Model",
    "PermanentError",
    "RateLimitingQueue",
    "Reflector",
    "SharedInformer",
    "SharedInformerFactory",
    "Watch",
]
