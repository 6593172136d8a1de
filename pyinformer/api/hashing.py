"""A hash of objects' contents, which restarts pods when it changes in their template."""

import hashlib

from pyinformer.api.codec import canonical
from pyinformer.api.internal import raw_members
from pyinformer.api.kinds import Resource

_NOT_CONTENT = "apiVersion", "kind", "metadata", "status", "immutable"
_EMPTY = b"{}", b"null"


def content_hash(*objects: Resource | None) -> str:
    """Sixteen hex digits that change when the data or the spec of any of the objects does.

    Put it in an annotation of a pod template. Metadata and status do not count, and None stands
    for an object that is missing. The result is the same in every process and every release.
    """
    digest = hashlib.sha256()
    for obj in objects:
        digest.update(b"\0missing" if obj is None else b"\0object")
        for name, raw in sorted(raw_members(obj).items()) if obj is not None else ():
            if name not in _NOT_CONTENT and (value := canonical(raw)) not in _EMPTY:
                digest.update(b"\0%b\0%b" % (name.encode(), value))
    return digest.hexdigest()[:16]
