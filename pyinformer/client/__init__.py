"""A typed asyncio client for the Kubernetes API."""

from pyinformer.client.client import Client
from pyinformer.client.discovery import Discovery, ServedKind
from pyinformer.client.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    ConfigError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    KindNotServed,
    KubernetesError,
    NotFound,
    OutputTooLarge,
    ReadOnlyError,
    RequestTimeout,
    ServerError,
    TooManyRequests,
    TransportError,
    Unauthorized,
)
from pyinformer.client.http.watch import WatchEvent, WatchStream
from pyinformer.client.manifest_files import load_yaml
from pyinformer.client.reading import ObjectList
from pyinformer.client.retry import retry_on_conflict
from pyinformer.client.streams.exec import ExecResult
from pyinformer.client.writing import Subresource

__all__ = [
    "AlreadyExists",
    "ApiError",
    "BadRequest",
    "Client",
    "ConfigError",
    "Conflict",
    "Discovery",
    "ExecResult",
    "Forbidden",
    "Gone",
    "Invalid",
    "KindNotServed",
    "KubernetesError",
    "NotFound",
    "ObjectList",
    "OutputTooLarge",
    "ReadOnlyError",
    "RequestTimeout",
    "ServedKind",
    "ServerError",
    "Subresource",
    "TooManyRequests",
    "TransportError",
    "Unauthorized",
    "WatchEvent",
    "WatchStream",
    "load_yaml",
    "retry_on_conflict",
]
