"""Feeds the invariants from etcd's journal and from the audit log."""

import asyncio
import json
from collections import Counter

from manager_under_test import Follower
from pyinformer.testing.perturbation.journal import Journal
from tests.faults.invariants import Invariants

_COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"


def server_arguments(directory):
    rules = [{"level": "Request", "users": [_COLLECTOR], "verbs": ["delete"]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    (directory / "policy.json").write_text(
        json.dumps({**policy, "omitStages": ["RequestReceived"]})
    )
    (directory / "audit.log").touch()
    return [
        "--storage-media-type=application/json",
        f"--audit-policy-file={directory / 'policy.json'}",
        f"--audit-log-path={directory / 'audit.log'}",
        "--audit-log-maxsize=10000",
    ]


class Observer(Invariants):
    def __init__(self, plane, directory):
        super().__init__()
        self._plane = plane
        self._audit = Follower(directory / "audit.log")
        self._journal = None
        self.created = Counter()

    @property
    def revision(self):
        return self._journal.revision if self._journal else 0

    async def follow_etcd(self):
        async with Journal.of(self._plane, after=0) as self._journal:
            self._journal.listeners.append(self._note)
            await self._journal.wait()

    def _note(self, change):
        self.created[change.subject["kind"]] += change.old is None
        self.changed(change.old, change.new)

    async def follow_audit_log(self):
        while True:
            self.read_audit_log()
            await asyncio.sleep(0.5)

    def read_audit_log(self):
        for entry in map(json.loads, self._audit.skip()):
            if entry["responseStatus"]["code"] < 300:
                self.collected(entry["requestObject"]["preconditions"]["uid"])
