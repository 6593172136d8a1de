"""Taking out of a recorded object what may be a password. Keys and shapes stay."""

import base64
import re
from typing import Any

from pyinformer.api import DecodeError, Model, PartialObjectMetadata, Quantity, Resource
from pyinformer.api.codec import Codec, encode
from pyinformer.api.fields import Field
from pyinformer.api.internal import fields_of
from pyinformer.api.known_kinds import built_in_class

_REDACTED = "redacted"  # This is valid base64 too, so it reads as a field of bytes.
_REDACTED_BASE64 = base64.b64encode(_REDACTED.encode()).decode()
_LAST_APPLIED = re.compile(
    rb'("kubectl\.kubernetes\.io/last-applied-configuration"\s*:\s*)"(?:[^"\\]++|\\.)*+"'
)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)")

# The built-in types hold free text in fields of these names. A message may quote any of the others.
_FREE_TEXT = frozenset(
    [
        *("args", "command", "data", "binaryData", "stringData", "message", "note"),
        *("mountOptions", "options", "parameters", "repository", "url", "volumeAttributes"),
        *("EnvVar.value", "HTTPHeader.value", "HTTPGetAction.path"),
    ]
)
_ACCOUNT_ANNOTATIONS = "kubernetes.io/service-account."
# Kubernetes' own controllers read these, and keep only names, numbers and times in them.
_KEPT_ANNOTATIONS = (
    _ACCOUNT_ANNOTATIONS,
    "batch.kubernetes.io/",
    "controller.kubernetes.io/",
    "deployment.kubernetes.io/",
    "endpoints.kubernetes.io/",
    "kubectl.kubernetes.io/default-container",
    "kubectl.kubernetes.io/restartedAt",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
)
# In data that has no known type, these members say what an object is and what state it is in.
_KEPT_IN_OBJECT = "apiVersion", "kind"
_KEPT_IN_STATUS = "phase", "type", "status", "reason"


def without_secrets(obj: Resource) -> bytes:
    """The object's JSON without a Secret's values, and without the last-applied annotation's."""
    kind = obj.resource_type
    if (kind.group, kind.kind) == ("", "Secret"):
        # Other tools than kubectl also keep copies of the data in annotations of their own.
        notes = [k for k in obj.metadata.annotations if not k.startswith(_ACCOUNT_ANNOTATIONS)]
        patch: dict[str, object] = {}
        if data := obj.to_dict().get("data"):
            patch["data"] = dict.fromkeys(data, _REDACTED_BASE64)
        if notes:
            patch["metadata"] = {"annotations": dict.fromkeys(notes, _REDACTED)}
        obj = obj.merge(patch)
    return _LAST_APPLIED.sub(rb'\1"%s"' % _REDACTED.encode(), obj.to_json())


def without_values(obj: Resource) -> bytes:
    """The object's JSON without the free text of a built-in kind, or any text of another kind."""
    kind = obj.resource_type
    built_in = built_in_class(kind.api_version, kind.kind)
    try:
        document = _model(built_in or Resource, obj.to_dict())
    except (DecodeError, RecursionError):
        # Python cannot hold some of its JSON, so there is no telling what is in it.
        metadata = obj.metadata.replace(managed_fields=None)
        document = _model(Resource, PartialObjectMetadata.of(kind)(metadata=metadata).to_dict())
    if built_in is None:
        # The path of a field holds the values that identify each list item on the way to it.
        for entry in document.get("metadata", {}).get("managedFields") or ():
            entry["fieldsV1"] = {}
    return encode(document)


def _model(model: type[Model], members: dict[str, Any]) -> dict[str, Any]:
    fields = {field.wire: field for field in fields_of(model).values()}
    return {
        name: _field(fields[name], value) if name in fields else _untyped(value, name)
        for name, value in members.items()
    }


def _field(field: Field, value: Any) -> Any:
    if field.wire == "annotations" and value:
        return {k: v if k.startswith(_KEPT_ANNOTATIONS) else _REDACTED for k, v in value.items()}
    return _typed(field.codec, value, field.wire in _FREE_TEXT or str(field) in _FREE_TEXT)


def _typed(codec: Codec, value: Any, is_free_text: bool) -> Any:
    if isinstance(value, str):
        hidden = _REDACTED_BASE64 if codec.zero == b"" else _REDACTED
        return hidden if is_free_text else value
    if isinstance(value, dict) and codec.model is not None and issubclass(codec.model, Model):
        return _model(codec.model, value)
    if isinstance(value, dict) and codec.element is not None:
        return {key: _typed(codec.element, each, is_free_text) for key, each in value.items()}
    if isinstance(value, list) and codec.element is not None:
        return [_typed(codec.element, item, is_free_text) for item in value]
    return _untyped(value)


def _untyped(value: Any, name: str = "", within: str = "") -> Any:
    """`value` is the member `name` of the member `within`. A time or a quantity remains one."""
    if isinstance(value, dict):
        return {key: _untyped(each, key, name) for key, each in value.items()}
    if isinstance(value, list):
        return [_untyped(item, name, within) for item in value]
    is_state = name in _KEPT_IN_STATUS and within in ("status", "conditions")
    if not isinstance(value, str) or is_state or name in _KEPT_IN_OBJECT or _TIME.fullmatch(value):
        return value
    try:
        Quantity(value)
    except ValueError:
        return value and _REDACTED
    return "0"
