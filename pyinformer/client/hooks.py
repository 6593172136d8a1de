"""Every way in which the layers above watch or restrict what a client sends."""

from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

import msgspec

from pyinformer.api import Resource
from pyinformer.client.errors import ReadOnlyError
from pyinformer.client.writes import Write

Fence = Callable[[], None]
"""A fence is called just before a write is sent, and raises a `KubernetesError` to prevent that."""


class OwnerCheck(Protocol):
    is_needed: bool

    async def check(self, obj: Resource) -> None:
        """Raises if no write may leave `obj` with these owner references."""


class Hooks(msgspec.Struct, frozen=True):
    """`client.with_hooks` sets these, and a client that is derived from another inherits them."""

    meter: Callable[[str, str, int | None, float], None] | None = None
    """This gets each request's method, host, status code and duration. The code may be None."""
    observer: Callable[[Write], None] | None = None
    """This gets each write once it has succeeded or failed. Dry runs are left out."""
    on_read: Callable[[Resource], None] | None = None
    """This gets each object that a `get` or a list gives."""
    fences: tuple[Fence, ...] = ()
    owners: OwnerCheck | None = None
    own_managers: str = ""
    """Lists and watches keep the `managedFields` that name a manager which begins like this."""
    needs_namespace: bool = False
    """With this, a request that names no namespace is refused, and not sent to the default one."""
    read_only: Literal["strictly", "for a webhook"] | None = None
    """A webhook must have no side effects, so it may still send reviews and dry runs."""
    on_refusal: Callable[[ReadOnlyError], None] | None = None
    """This gets each request that `read_only` refuses."""
    stand_in: Callable[[ReadOnlyError], Awaitable[bytes]] | None = None
    """This may give the reply to such a request in the server's place, or raise the refusal."""
