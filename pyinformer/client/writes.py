"""The record of a write that a client hands to whoever observes it."""

from collections.abc import Callable
from typing import Literal

import msgspec

from pyinformer.api import Resource, ResourceType
from pyinformer.api.kinds import object_key

Verb = Literal["create", "replace", "patch", "delete", "delete_collection", "exec", "port_forward"]


class Write(msgspec.Struct):
    """One write, reported when its request has succeeded or failed. Dry runs are left out."""

    verb: Verb
    resource_type: ResourceType
    namespace: str
    name: str | None
    subresource: str | None = None
    uid: str = ""
    """This is the UID of the object that was written, if the request or the reply names one."""
    sent_version: str = ""
    reply: Resource | None = None
    error: BaseException | None = None
    cluster: str = ""
    """The runtime sets this for a write to another cluster than the reconciled key's."""

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name or "")


WriteObserver = Callable[[Write], None]
