"""Finding the controllers that watch a kind which the server does not serve."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from kcm.catalogue.entry import Entry, Part
from pyinformer import Controller
from pyinformer.api import ResourceType
from pyinformer.api.meta.v1 import APIResourceList
from pyinformer.client import NotFound
from pyinformer.client.paths import group_path
from pyinformer.runtime.controller.controller import spec_of
from pyinformer.runtime.controller.tasks import requirements_of

Get = Callable[[str], Awaitable[bytes]]


async def missing_apis(created: Mapping[Entry, Sequence[Part]], get: Get) -> dict[Entry, str]:
    """Names the missing kinds of each entry that has any. `get` fetches a path of the server.

    Each group version is asked for itself, because a server that is starting may leave groups out
    of the list at /apis.
    """
    served: dict[str, set[str]] = {}
    missing = {}
    for entry, parts in created.items():
        if entry.waits_for_kinds:
            continue
        lacking = set()
        for kind in _required_kinds(parts):
            path = group_path(kind)
            if path not in served:
                served[path] = await _kinds_at(path, get)
            if kind.kind not in served[path]:
                lacking.add(f"{kind.kind} in {kind.api_version}")
        if lacking:
            missing[entry] = ", ".join(sorted(lacking))
    return missing


def _required_kinds(parts: Sequence[Part]) -> Iterator[ResourceType]:
    for part in parts:
        needs = (
            spec_of(part).requirements if isinstance(part, Controller) else requirements_of(part)
        )
        yield from (kind.resource_type for kind in needs.kinds if kind not in needs.optional)


async def _kinds_at(path: str, get: Get) -> set[str]:
    try:
        listing = APIResourceList.from_json(await get(path))
    except NotFound:
        return set()
    return {resource.kind for resource in listing.resources if "/" not in resource.name}
