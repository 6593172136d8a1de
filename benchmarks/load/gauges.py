"""What Linux and the API server's audit log say of a controller manager."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise, takewhile
from pathlib import Path

from pyinformer import Client

USER = "system:kube-controller-manager"
_LEASE = "leases", "kube-controller-manager"
_READS = {"get", "list", "watch"}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_rss(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


async def server_cpu_seconds(client: Client) -> float:
    page = await client.request("GET", "/metrics")
    return float(re.findall(rb"^process_cpu_seconds_total (\S+)", page, re.MULTILINE)[0])


@dataclass(frozen=True, slots=True)
class Request:
    at: float
    verb: str
    resource: str
    code: int
    is_renewal: bool
    where: str
    """The object's namespace, or its name if it has none."""


class Audit:
    """The manager's requests, under its own name and those of its service accounts."""

    def __init__(self, directory: Path) -> None:
        self._log, policy = directory / "audit.log", directory / "audit-policy.json"
        rules = [
            {"level": "Metadata", "users": [USER]},
            {"level": "Metadata", "userGroups": ["system:serviceaccounts:kube-system"]},
        ]
        stages = ["RequestReceived", "ResponseStarted"]
        document = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        policy.write_text(json.dumps({**document, "omitStages": stages}))
        self.requests: list[Request] = []
        self._offset = 0
        self.server_flags = [
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._log}",
            "--audit-log-maxsize=10000",
        ]

    def follow(self) -> list[Request]:
        """Those since the last call, which also join `requests`."""
        known = len(self.requests)
        with self._log.open("rb") as lines:
            lines.seek(self._offset)
            for line in takewhile(lambda line: line.endswith(b"\n"), lines):
                self._offset += len(line)
                self.requests.append(_request(line))
        return self.requests[known:]


def _request(line: bytes) -> Request:
    entry = json.loads(line)
    target, verb = entry.get("objectRef", {}), entry["verb"]
    code = entry.get("responseStatus", {}).get("code", 0)
    return Request(
        datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp(),
        verb,
        "/".join(filter(None, [target.get("resource"), target.get("subresource")])),
        code,
        verb not in _READS
        and code < 300
        and (target.get("resource"), target.get("name")) == _LEASE,
        target.get("namespace") or target.get("name", ""),
    )


def by_kind(requests: list[Request]) -> Counter[str]:
    return Counter(f"{each.verb} {each.resource} {each.code}" for each in requests)


def other_writes(requests: list[Request]) -> list[Request]:
    return [each for each in requests if each.verb not in _READS and not each.is_renewal]


def longest_gap_in_renewals(requests: list[Request]) -> float:
    times = sorted(each.at for each in requests if each.is_renewal)
    return max(later - earlier for earlier, later in pairwise(times))
