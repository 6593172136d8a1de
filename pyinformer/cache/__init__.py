"""Local, indexed copies of API objects that follow the server."""

from pyinformer.cache.delta_fifo import DeltaFIFO, Snapshot
from pyinformer.cache.factory import SharedInformerFactory
from pyinformer.cache.handlers import Handler
from pyinformer.cache.indexer import Indexer, Lister
from pyinformer.cache.informer import SharedInformer, SyncTimeout
from pyinformer.cache.reflector import Reflector
from pyinformer.cache.stream import Change, ChangeStream
from pyinformer.cache.waiters import InformerStopped

__all__ = [
    "Change",
    "ChangeStream",
    "DeltaFIFO",
    "Handler",
    "Indexer",
    "InformerStopped",
    "Lister",
    "Reflector",
    "SharedInformer",
    "SharedInformerFactory",
    "Snapshot",
    "SyncTimeout",
]
