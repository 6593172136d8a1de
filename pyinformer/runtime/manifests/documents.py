"""A manager's objects as plain data, for the formats that let the installer choose a namespace.

Such a format takes the objects for a namespace with a random name. Every place that must follow
the namespace is then found by searching for that name, which no user's text can hold.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from pyinformer.api import Resource
from pyinformer.runtime.manifests.installation import Installation

Document = dict[str, Any]

_MAX_ANNOTATION_BYTES = 256 * 1024
_ROOM_BYTES = 1024
"""The other annotations count towards the server's limit too."""


class File(NamedTuple):
    path: str
    text: str
    is_editable: bool = False
    """Whether users are meant to change it."""


def placeholder() -> str:
    """A new word that YAML leaves unquoted, and that is valid as the name of a namespace."""
    return f"x{uuid.uuid4().hex}"


def documents_of(objects: Iterable[Resource]) -> list[Document]:
    return [{"apiVersion": obj.resource_type.api_version, **obj.to_dict()} for obj in objects]


def holds_objects(document: Document) -> bool:
    """Whether deleting it would delete users' objects too."""
    return document["kind"] in ("CustomResourceDefinition", "Namespace")


def needs_server_side_apply(document: Document) -> bool:
    """A client-side apply repeats the whole object in an annotation, as Go's JSON."""
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False)
    escapes = sum(map(text.count, "<>&")) * (len(r"\u003c") - 1)
    return len(text.encode()) + escapes + _ROOM_BYTES > _MAX_ANNOTATION_BYTES


def by_file_name(documents: Iterable[Document]) -> dict[str, list[Document]]:
    """Groups the documents into one file for each kind."""
    files = defaultdict(list)
    for document in documents:
        files[f"{document['kind'].lower()}.yaml"].append(document)
    return files


def managers_deployment(documents: Iterable[Document], where: Installation) -> Document:
    wanted = "Deployment", where.name
    return next(each for each in documents if (each["kind"], each["metadata"]["name"]) == wanted)


def managers_container(deployment: Document) -> Document:
    container: Document = deployment["spec"]["template"]["spec"]["containers"][0]
    return container
