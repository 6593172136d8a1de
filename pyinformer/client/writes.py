"""The record of a write that a client hands to whoever observes it."""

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
    key: str = ""

    def __post_init__(self) -> None:
        self.key = object_key(self.namespace, self.name or "")
