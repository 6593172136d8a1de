"""Typed, immutable, lossless Kubernetes objects.

The built-in kinds are in one module per group and version, such as `pyinformer.api.core.v1`.
"""

from pyinformer.api.codec import DecodeError, MicroTime
from pyinformer.api.conditions import find_condition, remove_condition, set_condition
from pyinformer.api.custom import CustomResource
from pyinformer.api.dynamic import PartialObjectMetadata, Unstructured
from pyinformer.api.equivalence import equivalent
from pyinformer.api.field_selectors import FieldSelector
from pyinformer.api.fields import EMPTY, field
from pyinformer.api.hashing import content_hash
from pyinformer.api.interop import from_kubernetes_asyncio, to_kubernetes_asyncio
from pyinformer.api.intstr import resolve_percent
from pyinformer.api.kinds import Resource, ResourceType
from pyinformer.api.model import Model
from pyinformer.api.owners import owner_reference, with_owner
from pyinformer.api.quantity import Quantity
from pyinformer.api.readiness import is_ready, ready_condition
from pyinformer.api.schema import Column, Rule, ScalePaths, Schema
from pyinformer.api.selectors import Selector

__all__ = [
    "EMPTY",
    "Column",
    "CustomResource",
    "DecodeError",
    "FieldSelector",
    "MicroTime",
    "Model",
    "PartialObjectMetadata",
    "Quantity",
    "Resource",
    "ResourceType",
    "Rule",
    "ScalePaths",
    "Schema",
    "Selector",
    "Unstructured",
    "content_hash",
    "equivalent",
    "field",
    "find_condition",
    "from_kubernetes_asyncio",
    "is_ready",
    "owner_reference",
    "ready_condition",
    "remove_condition",
    "resolve_percent",
    "set_condition",
    "to_kubernetes_asyncio",
    "with_owner",
]
