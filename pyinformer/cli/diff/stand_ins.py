"""The outcome of a write for which the cluster, as it is now, can give no plain dry run."""

import json
from contextlib import suppress

from pyinformer.api import Resource, ResourceType
from pyinformer.cli.withheld_writes import read_target, untyped
from pyinformer.client import ApiError, Client, NotFound, ReadOnlyError


async def as_if_new(client: Client, body: Resource) -> bytes:
    """What creating `body` would give if its name were free."""
    body = body.merge({"metadata": {"uid": None, "resourceVersion": None}})
    unnamed = body.merge({"metadata": {"name": None, "generateName": "pyinformer-diff-"}})
    try:
        made = await client.create(unnamed, dry_run=True)
    except ApiError:
        return body.to_json()  # The stored object may hold its port, or its share of a quota.
    # The server copies the name into other fields, such as the labels of a Job.
    reply = made.merge({"metadata": {"generateName": None}}).to_json()
    return reply.replace(made.name.encode(), json.dumps(body.name)[1:-1].encode())


async def merged_here(
    client: Client, write: ReadOnlyError, kind: ResourceType, base: bytes | None
) -> bytes:
    """The write's body on top of `base`, or else of the stored object, with no schema applied."""
    body = write.body or b"{}"
    if base is None and write.verb != "create":
        with suppress(NotFound):
            base = await read_target(client, write)
    return body if base is None else untyped(kind).from_json(base).merge(json.loads(body)).to_json()
