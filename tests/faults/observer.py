"""Feeds the invariants from etcd's own watch and from the audit log.

etcd gives every write of every kind in one order, also across a restart of the API server, and
shares no code with what is tested.
"""

import asyncio
import json
from base64 import b64decode
from collections import Counter

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from etcd import etcdctl
from manager_under_test import Follower
from tests.faults.invariants import Invariants

_COLLECTOR = "system:serviceaccount:kube-system:generic-garbage-collector"
_IGNORED = b"/registry/events/", b"/registry/ranges/", b"/registry/masterleases/"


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
        self._stored = {}
        self.revision = 0
        self.created = Counter()

    async def follow_etcd(self):
        command = etcdctl(self._plane, "watch", "--prefix", "/registry/", "--rev=1", "-w", "json")
        async with await anyio.open_process(command, stderr=None) as process:
            try:
                lines = BufferedByteReceiveStream(process.stdout)
                while True:
                    reply = json.loads(await lines.receive_until(b"\n", 2**28))
                    assert not reply["Canceled"], f"etcd ended the observer's watch: {reply}"
                    for event in reply["Events"]:
                        self._note(event["kv"])
            finally:
                process.kill()

    def _note(self, entry):
        self.revision, key = entry["mod_revision"], b64decode(entry["key"])
        if key.startswith(_IGNORED):
            return
        old = self._stored.pop(key, None)
        new = json.loads(b64decode(entry["value"])) if "value" in entry else None
        if new:
            self._stored[key] = new
            self.created[new["kind"]] += old is None
        self.changed(old, new)

    async def follow_audit_log(self):
        while True:
            self.read_audit_log()
            await asyncio.sleep(0.5)

    def read_audit_log(self):
        for entry in map(json.loads, self._audit.skip()):
            if entry["responseStatus"]["code"] < 300:
                self.collected(entry["requestObject"]["preconditions"]["uid"])
