"""A hash of objects' contents, which restarts pods when it changes in their template."""

import hashlib

from pyinformer.api.codec import canonical
from pyinformer.api.internal import raw_members
from pyinformer.api.kinds import Resource, ResourceType, same_kind

_NOT_CONTENT = "apiVersion", "kind", "metadata", "status", "immutable"
_EMPTY = b"{}", b"null"
_SECRET = ResourceType("", "v1", "Secret")


def _salt(secret: Resource) -> bytes:
    if not secret.uid:
        raise ValueError(
            f"{secret!r} has no UID to salt its hash with; hash the Secret from a cache, or the "
            "one that ctx.apply or ctx.create_if_absent returns"
        )
    return secret.uid.encode()


def content_hash(*objects: Resource | None) -> str:
    """Sixteen hex digits that change when the data or the spec of any of the objects does.

    Put it in an annotation of a pod template. Metadata and status do not count, and None stands
    for an object that is missing. The result is the same in every process and every release.

    A Secret's UID counts too, as a salt that a reader of the pod does not know. Without it, that
    reader could test guesses of a password. So a Secret must be one that the server sent.
    """
    digest = hashlib.sha256()
    for obj in objects:
        digest.update(b"\0missing" if obj is None else b"\0object")
        if obj is not None and same_kind(obj.resource_type, _SECRET):
            digest.update(b"\0uid\0%b" % _salt(obj))
        for name, raw in sorted(raw_members(obj).items()) if obj is not None else ():
            if name not in _NOT_CONTENT and (value := canonical(raw)) not in _EMPTY:
                digest.update(b"\0%b\0%b" % (name.encode(), value))
    return digest.hexdigest()[:16]
