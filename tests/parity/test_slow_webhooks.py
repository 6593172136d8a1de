"""Admission webhooks that take all the time that the server allows them."""

import math

from pyinformer.testing.faults.slow_webhook import slow_webhook
from waiting import eventually
from workloads import replica_set


async def test_a_pod_comes_once_an_ignored_webhook_has_had_its_30_seconds(ns):
    async with slow_webhook(
        ns.client, ["CREATE"], ["pods"], math.inf, namespace=ns.name
    ) as webhook:
        web = await ns.create(replica_set(1))
        await eventually(lambda: ns.children(web), timeout=120)
        assert webhook.calls == 1
