"""URL paths. Each part that a caller supplies stays one segment."""

import re
from functools import lru_cache
from urllib.parse import quote

from pyinformer.api import ResourceType

_is_plain = re.compile(r"[A-Za-z0-9][-A-Za-z0-9._:@]*").fullmatch


def one_namespace(namespace: object) -> None:
    """Refuses a list of namespaces, which would otherwise fail late or silently match nothing."""
    if not isinstance(namespace, str | None):
        raise TypeError(f"namespace takes one name, not {namespace!r}; leave it out for all")
    if namespace and any(separator in namespace for separator in ", *"):
        raise ValueError(f"namespace takes one name, not {namespace!r}; leave it out for all")


def segment(text: str, what: str) -> str:
    if _is_plain(text):
        return text
    # The server decodes a path before it splits it, so escaping these would not help.
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise ValueError(f"{text!r} is not a valid {what}: no '/' or '%', and not '', '.' or '..'")
    return quote(text, safe=":@")


def group_path(kind: ResourceType) -> str:
    return _group_path(kind.group, kind.version)


def _group_path(group: str, version: str) -> str:
    version = segment(version, "API version")
    return f"/apis/{segment(group, 'API group')}/{version}" if group else f"/api/{version}"


@lru_cache(maxsize=256)
def _collection_path(group: str, version: str, namespace: str, plural: str) -> str:
    place = f"/namespaces/{segment(namespace, 'namespace')}" if namespace else ""
    return f"{_group_path(group, version)}{place}/{segment(plural, 'plural')}"


def resource_path(
    kind: ResourceType, namespace: str, name: str | None = None, subresource: str | None = None
) -> str:
    """Builds the path of a resolved `kind`.

    `namespace` is empty for all namespaces, and for a cluster-scoped kind.
    """
    path = _collection_path(kind.group, kind.version, namespace, kind.plural or "")
    if name is not None:
        path += f"/{segment(name, 'name')}"
    if subresource is not None:
        path += f"/{segment(subresource, 'subresource')}"
    return path
