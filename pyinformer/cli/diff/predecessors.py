"""The fields of a child that a predecessor, such as kopf, has set and this operator would leave."""

import json
from collections.abc import Iterator
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.internal import with_managed_fields_apart
from pyinformer.cli.diff.findings import LeftBehind
from pyinformer.cli.diff.stand_ins import as_if_new
from pyinformer.client import Client
from pyinformer.runtime.controller.children.managed_fields import (
    Fields,
    Path,
    as_fields,
    described,
    entries_of,
    parts_of,
)

_OWNERS = "f:metadata", "f:ownerReferences"


async def left_behind(
    client: Client, applied: Resource, body: Resource, field_manager: str
) -> list[LeftBehind]:
    """`applied` is the dry run of `body`. A predecessor is known by having set the owner."""
    found, stored, fresh = [], applied.to_dict(), None
    for entry in entries_of(with_managed_fields_apart(applied)):
        paths = {path for path in entry.paths if path[:2] != _OWNERS}
        if entry.manager == field_manager or entry.subresource or paths == entry.paths:
            continue
        # Whoever creates an object also owns the server's defaults, which nobody needs to hear of.
        fresh = fresh or json.loads(await as_if_new(client, body))
        if extra := sorted(map(described, _extra(stored, fresh, as_fields(paths), ()))):
            identity = applied.resource_type.kind, applied.namespace, applied.name
            found.append(LeftBehind(*identity, entry.manager, extra))
    return found


def _extra(stored: Any, fresh: Any, fields: Fields, above: Path) -> Iterator[Path]:
    """Yields the outermost of `fields` that a new object would lack, or hold another value in."""
    others = parts_of(fresh, fields)
    for name, part in parts_of(stored, fields).items():
        if name not in fields or others.get(name) == part:
            continue
        inner = list(_extra(part, others.get(name), fields[name], (*above, name)))
        is_whole_item = name[0] == "k" and name not in others
        yield from [(*above, name)] if is_whole_item or not fields[name] else inner
