"""Conversion to and from the generated models of kubernetes_asyncio."""

import re
from datetime import datetime
from typing import Any, TypeVar

from pyinformer.api.model import Model

M = TypeVar("M", bound=Model)

# Its models write container types as `list[V1Container]`, `dict(str, str)`, `dict[str, str]`.
_CONTAINER = re.compile(r"list\[(?P<item>.+)\]|dict[(\[]str, (?P<entry>.+)[)\]]")


def from_kubernetes_asyncio(kind: type[M], model: object) -> M:
    """`from_kubernetes_asyncio(Pod, v1_pod)`. The official client's models work too."""
    return kind.from_dict(_to_wire(model))


def _to_wire(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_wire(item) for item in value]
    if isinstance(value, dict):
        return {key: _to_wire(entry) for key, entry in value.items()}
    if not hasattr(value, "attribute_map"):
        return value
    members = {wire: getattr(value, name) for name, wire in value.attribute_map.items()}
    return {wire: _to_wire(member) for wire, member in members.items() if member is not None}


def to_kubernetes_asyncio(obj: Model) -> Any:
    """The `V1Pod` for a `Pod`, and so on. Fields that its model lacks are dropped."""
    from kubernetes_asyncio import client

    *_, group, version = ["", *type(obj).__module__.split(".")]
    name = version.capitalize() + type(obj).__name__
    for candidate in group.capitalize() + name, name:
        if hasattr(client.models, candidate):
            lenient = client.Configuration()
            lenient.client_side_validation = False
            return _from_wire(obj.to_dict(), candidate, client.models, lenient)
    raise TypeError(f"kubernetes_asyncio has no model for {type(obj).__name__}; use to_dict()")


def _from_wire(value: Any, type_name: str, models: Any, configuration: object) -> Any:
    if value is None:
        return None
    if container := _CONTAINER.fullmatch(type_name):
        inner = (container["item"] or container["entry"], models, configuration)
        if container["item"]:
            return [_from_wire(item, *inner) for item in value]
        return {key: _from_wire(entry, *inner) for key, entry in value.items()}
    if type_name == "datetime":
        return datetime.fromisoformat(value)
    model = getattr(models, type_name, None)
    if not hasattr(model, "attribute_map"):
        return value
    assert model is not None
    fields = {
        name: _from_wire(value.get(wire), model.openapi_types[name], models, configuration)
        for name, wire in model.attribute_map.items()
    }
    return model(**fields, local_vars_configuration=configuration)
