"""Giving a manager behind a `FaultProxy` a cache that is behind the server, or ahead of it.

Each function holds the kind's watch, and changes what the informer's first list leaves it with.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime

from pyinformer.api import PartialObjectMetadata
from pyinformer.client import NotFound
from pyinformer.testing import refuse
from replies import rewriting

TERMINATING = {"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}


def _intercept_first_list(proxy, plural, fault):
    def is_read(request):
        return request.method == "GET" and request.path.endswith(f"/{plural}")

    proxy.pause_watches(plural)
    # A list that came as a stream would be held with the watch.
    proxy.intercept(lambda r: is_read(r) and "sendInitialEvents" in r.query, refuse(422), None)
    proxy.intercept(lambda r: is_read(r) and not r.is_watch, fault)


def list_behind(proxy, client, kind):
    """An agent annotates every listed object before the manager gets the list."""

    async def outdated(proxy, request):
        response = await proxy.forward(request)
        patch = {"metadata": {"annotations": {"example.com/agent": str(datetime.now(UTC))}}}
        for item in json.loads(response.body)["items"]:
            name, namespace = (item["metadata"].get(each) for each in ("name", "namespace"))
            with suppress(NotFound):
                await client.patch(metadata_only, name, patch, namespace=namespace)
        return response

    metadata_only = PartialObjectMetadata.of(kind.resource_type)
    _intercept_first_list(proxy, kind.resource_type.plural, outdated)


def list_ahead(proxy, plural, future):
    """The list shows a history that a restore of etcd has undone.

    `future` has the changed members of each section of an object, by the object's name.
    """

    def changed(body):
        listed = json.loads(body)
        for item in listed["items"]:
            if sections := future.get(item["metadata"]["name"]):
                # Any version will do that the server's object does not have.
                item["metadata"]["resourceVersion"] = "1"
                for name, members in sections.items():
                    item[name] = item.get(name, {}) | members
        return json.dumps(listed).encode()

    _intercept_first_list(proxy, plural, rewriting(changed))
