"""What `ctx.set_status` writes, and where to."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar, cast

from pyinformer.api import Model, Resource, equivalent, find_condition, set_condition
from pyinformer.api.codec import NULL, canonical
from pyinformer.api.internal import is_built_in, raw_members
from pyinformer.api.meta.v1 import APIResourceList, Condition
from pyinformer.client import Client, Forbidden, NotFound
from pyinformer.client.discovery import locate
from pyinformer.client.paths import group_path
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.controller.write_log import WriteLog

T = TypeVar("T", bound=Resource)


def with_status(
    obj: T, status: Model | Mapping[str, Any], writes: WriteLog, clock: Callable[[], datetime]
) -> tuple[T, bool]:
    """The latest known version of `obj` with `status`, and whether that changes anything."""
    base = _base(obj, writes)
    new = base.replace(status=status)
    conditions = getattr(getattr(new, "status", None), "conditions", None)
    if isinstance(conditions, tuple) and any(isinstance(c, Condition) for c in conditions):
        new = _with_complete_conditions(base, new, obj.metadata.generation, clock())
    return (base, False) if _is_same(base, new) else (new, True)


def _is_same(old: Resource, new: Resource) -> bool:
    before, after = (raw_members(each).get("status", NULL) for each in (old, new))
    if before == after:
        return True
    # The server drops a built-in type's zero values, so sending them again would never end.
    return equivalent(old, new) if is_built_in(type(old)) else canonical(before) == canonical(after)


def _base(obj: T, writes: WriteLog) -> T:
    """The version of `obj` to build on.

    The reply to a patch may hold a status that someone else has written since. Building on `obj`
    then causes a conflict, instead of overwriting that status.
    """
    latest = writes.latest(obj)
    if latest is obj or raw_members(latest).get("status") == raw_members(obj).get("status"):
        return latest
    own = (write.reply.uid for write in writes if write.reply and write.subresource == "status")
    return latest if obj.uid in writes.statuses_set or obj.uid in own else obj


def _with_complete_conditions(old: T, new: T, generation: int, now: datetime) -> T:
    status = cast(Any, new).status
    conditions = status.conditions
    before = getattr(getattr(old, "status", None), "conditions", None) or ()

    def complete(condition: Condition) -> Condition:
        is_dated = condition.last_transition_time is not None
        # An unchanged condition may be another controller's, about an earlier generation.
        if is_dated and ("observedGeneration" in raw_members(condition) or condition in before):
            return condition
        condition = condition.replace(
            message=condition.message,
            observed_generation=condition.observed_generation or generation,
        )
        dated = () if is_dated else set_condition(before, condition, now)
        return find_condition(dated, condition.type) or condition

    completed = tuple(map(complete, conditions))
    if completed == conditions:
        return new
    return new.replace(status=status.replace(conditions=completed))


async def write_status(services: Services, client: Client, obj: T, writes: WriteLog) -> T:
    """Writes to `/status`, or to the object itself if its CRD has no status subresource."""
    kind, without_subresource = obj.resource_type, services.kinds_without_status
    if without_subresource and kind in without_subresource:
        written = await _write_through_object(client, obj, writes)
        if written.resource_version != obj.resource_version:
            return written
        without_subresource.discard(kind)  # It was ignored, so the CRD may have changed.
    try:
        return await client.replace(obj, subresource="status")
    except (NotFound, Forbidden):
        if is_built_in(type(obj)) or await _has_subresource(client, obj):
            raise
    without_subresource.add(kind)
    return await _write_through_object(client, obj, writes)


async def _has_subresource(client: Client, obj: Resource) -> bool:
    kind, _ = await locate(client.transport, type(obj), obj.namespace)
    served = APIResourceList.from_json(await client.request("GET", group_path(kind)))
    return any(each.name == f"{kind.plural}/status" for each in served.resources)


async def _write_through_object(client: Client, obj: T, writes: WriteLog) -> T:
    """Such a write counts as a new generation, of which the status is then true as well.

    With the old number in it, each status would call for the next.
    """
    status, generation = obj.to_dict().get("status"), obj.metadata.generation
    if isinstance(status, dict):
        conditions = status.get("conditions")
        for part in status, *(conditions if isinstance(conditions, list) else ()):
            if isinstance(part, dict) and part.get("observedGeneration") == generation:
                part["observedGeneration"] += 1
    patch: list[dict[str, object]] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": obj.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]
    written = await client.patch(type(obj), obj.name, patch, namespace=obj.namespace, type="json")
    writes.statuses_set += (obj.uid,)
    return written
