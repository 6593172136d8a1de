"""URL paths. Each part that a caller supplies stays one segment."""

from functools import lru_cache
from urllib.parse import quote

from pyinformer.api import ResourceType


def one_namespace(namespace: object) -> None:
    """Refuses a list of namespaces, which would otherwise fail late or silently match nothing."""
    if not isinstance(namespace, str | None):
        raise TypeError(f"namespace takes one name, not {namespace!r}; leave it out for all")
    if namespace and any(separator in namespace for separator in ", *"):
        raise ValueError(f"namespace takes one name, not {namespace!r}; leave it out for all")


@lru_cache(maxsize=256)
def segment(text: str, what: str) -> str:
    # The server decodes a path before it splits it, so escaping these would not help.
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise ValueError(f"{text!r} is not a valid {what}: no '/' or '%', and not '', '.' or '..'")
    return quote(text, safe=":@")


def group_path(kind: ResourceType) -> str:
    version = segment(kind.version, "API version")
    return (
        f"/apis/{segment(kind.group, 'API group')}/{version}" if kind.group else f"/api/{version}"
    )


def resource_path(
    kind: ResourceType, namespace: str, name: str | None = None, subresource: str | None = None
) -> str:
    """Builds the path of a resolved `kind`.

    `namespace` is empty for all namespaces, and for a cluster-scoped kind.
    """
    path = group_path(kind)
    if namespace:
        path += f"/namespaces/{segment(namespace, 'namespace')}"
    path += f"/{segment(kind.plural or '', 'plural')}"
    if name is not None:
        path += f"/{segment(name, 'name')}"
    if subresource is not None:
        path += f"/{segment(subresource, 'subresource')}"
    return path
