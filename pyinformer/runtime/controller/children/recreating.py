"""Replacing a child whose immutable field has changed, as `recreate=True` allows."""

import hashlib
from contextlib import suppress
from typing import TypeVar

from pyinformer.api import Resource
from pyinformer.api.internal import has_secret_fields, is_built_in, is_terminating
from pyinformer.client import AlreadyExists, Invalid
from pyinformer.runtime.controller.children.immutable import (
    explained,
    immutable_fields,
    refuses_only_changes,
)
from pyinformer.runtime.controller.children.managed_fields import canonical, read_with_managers
from pyinformer.runtime.controller.children.ownership import (
    Claim,
    delete_child,
    has_another_spec,
    kind_and_key,
)
from pyinformer.runtime.controller.children.stored_data import (
    dependent_with_data,
    holds_data,
    holds_data_of_others,
)
from pyinformer.runtime.controller.children.work import Progress, Work
from pyinformer.runtime.controller.errors import Deferred, OwnerDeleted

T = TypeVar("T", bound=Resource)

SAME_BODY = "it was made from this very body, so a new one would be no different"
_DIGEST = "pyinformer/body-digest"
_WAIT_SECONDS = 2


def _kind(obj: Resource) -> tuple[str, str]:
    return obj.resource_type.group, obj.resource_type.kind


def with_digest(obj: T) -> T:
    """A webhook may set an immutable field otherwise than the body does, on every creation.

    Only the digest then shows that a new object would be no different. One with secret values gets
    none, since they could be guessed from that.
    """
    is_custom = not is_built_in(type(obj))
    if _kind(obj) == ("", "Secret") or (is_custom and has_secret_fields(type(obj))):
        return obj
    content = {name: value for name, value in obj.to_dict().items() if name != "metadata"}
    digest = hashlib.sha256(canonical(content).encode()).hexdigest()[:16]
    return obj.merge({"metadata": {"annotations": {_DIGEST: digest}}})


async def make_way(
    reconcile: Progress, work: Work, claim: Claim, body: Resource, error: Invalid
) -> None:
    """Deletes the stored child so that `body` can be made, or raises. All is read live."""
    if (stored := await read_with_managers(work.client, body)) is None:
        return
    if not claim.controls(stored):
        raise explained(error, body, "only a child that the owner controls is replaced")
    if holds_data(stored) or holds_data_of_others(work, stored, body):
        raise explained(error, body, "it holds data, so recreate=True does not replace it")
    digest = body.metadata.annotations.get(_DIGEST)
    if digest is not None and digest == stored.metadata.annotations.get(_DIGEST):
        raise explained(error, body, SAME_BODY)
    if not is_terminating(stored):
        if (dependent := await dependent_with_data(work, stored)) is not None:
            advice = f"{kind_and_key(dependent)} would go with it, so recreate=True leaves it"
            raise explained(error, body, advice)
        trial = _beside(stored, body) if refuses_only_changes(error) else body
        await _check_can_be_made(reconcile, work, claim, trial)
        await delete_child(work.client, stored)
        fields = ", ".join(immutable_fields(error))
        message = f"{kind_and_key(stored)} is replaced, since {fields} cannot be changed"
        work.warn(reconcile.key, claim.owner or stored, "Recreated", message)
        if work.client.transport.hooks.stand_in is not None:
            return  # The deletion was a dry run, so a read would still find the child.
    if await read_with_managers(work.client, body) is not None:
        reconcile.requeue_after(_WAIT_SECONDS)
        raise Deferred(f"{kind_and_key(stored)} must go before it can be made again")


def _beside(stored: Resource, body: Resource) -> Resource:
    """`body` without the addresses and node ports that will be free only once `stored` has gone."""
    if _kind(body) != ("", "Service"):
        return body
    content, old = body.to_dict(), stored.to_dict()["spec"]
    spec = content.get("spec") or {}
    if spec.get("clusterIP") != "None" and spec.get("clusterIPs") != ["None"]:
        for name in "clusterIP", "clusterIPs":
            if spec.get(name) == old.get(name):
                spec.pop(name, None)
    taken = {old.get("healthCheckNodePort"), *(p.get("nodePort") for p in old.get("ports", ()))}
    ports = [(port, "nodePort") for port in spec.get("ports") or ()]
    for part, name in (spec, "healthCheckNodePort"), *ports:
        if part.get(name) in taken:
            part.pop(name, None)
    return type(body).from_dict(content)


async def _check_can_be_made(reconcile: Progress, work: Work, claim: Claim, body: Resource) -> None:
    owner = await claim.live_owner()
    if owner is None or is_terminating(owner):
        raise OwnerDeleted(f"{claim} is being deleted, so its child is not replaced")
    if claim.owner is not None and await has_another_spec(work, claim.owner, owner):
        reconcile.requeue_after(_WAIT_SECONDS)
        raise Deferred(f"{claim} has changed since its child was made from it")
    # The server validates and admits a new object before it finds that the name is taken.
    with suppress(AlreadyExists):
        await work.client.create(body, dry_run=True)
