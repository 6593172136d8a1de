"""A controller manager in a subprocess, and what its log and the server's audit log say of it."""

import json
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from manager_port import ManagerPort
from waiting import barriers

_USER = "system:kube-controller-manager"
_WRITES = {"create", "update", "patch", "delete", "deletecollection"}
# Admission answers 403 too, and scenarios provoke that. Only RBAC words it this way.
_ALARMING = re.compile(r"cannot \w+ resource|Traceback \(most recent call last\)|Observed a panic")


def audit_arguments(directory, level="Metadata"):
    """Flags that make the API server list the manager's requests in `directory/audit.log`."""
    rules = [
        {"level": level, "users": [_USER]},
        {"level": level, "userGroups": ["system:serviceaccounts:kube-system"]},
    ]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    path = directory / "audit-policy.json"
    path.write_text(json.dumps({**policy, "omitStages": ["RequestReceived"]}))
    return [
        f"--audit-policy-file={path}",
        f"--audit-log-path={directory / 'audit.log'}",
        "--audit-log-maxsize=10000",
    ]


def command(plane, implementation, controllers):
    programs = {
        "kcm": [Path(sys.executable).with_name("kcm")],
        "go": [plane.binary("kube-controller-manager"), "--secure-port=0"],
    }
    return [
        *programs[implementation],
        f"--kubeconfig={plane.kubeconfig_for(_USER)}",
        "--use-service-account-credentials=true",
        "--leader-elect=false",
        f"--controllers={','.join(controllers)}",
        "--kube-api-qps=200",
        "--kube-api-burst=300",
    ]


class Follower:
    """The whole lines of a growing file, from where `skip` last left off."""

    def __init__(self, path):
        self._path = path
        self._offset = 0

    def _unread(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        return data[: data.rfind(b"\n") + 1]

    def lines(self):
        return self._unread().decode(errors="replace").splitlines()

    def skip(self):
        lines = self._unread()
        self._offset += len(lines)
        return lines.decode(errors="replace").splitlines()


class ManagerUnderTest:
    def __init__(self, process, audit_directory):
        self.process = process
        self._log = Follower(process.log)
        self._audit = Follower(audit_directory / "audit.log")
        self._audit.skip()

    def tail(self):
        """The end of what was logged in this scenario."""
        return "\n".join(self._log.lines()[-40:])

    def requests(self):
        """The audit log's entries for this scenario."""
        return list(map(json.loads, self._audit.lines()))

    def writes(self, namespace):
        """Each write sent in this scenario, failed and idle ones too: (user, verb, resource)."""
        found = []
        for entry in self.requests():
            target = entry.get("objectRef", {})
            if entry["verb"] in _WRITES and target.get("namespace") == namespace:
                resource = "/".join(filter(None, [target["resource"], target.get("subresource")]))
                user = entry["user"]["username"].removeprefix("system:serviceaccount:kube-system:")
                found.append((user, entry["verb"], resource))
        return found

    def take_problems(self):
        """What has gone wrong since the last call, whatever the scenario was, as lines."""
        logged = self._log.skip()
        problems = [line for line in logged if _ALARMING.search(line)]
        for entry in map(json.loads, self._audit.skip()):
            if entry.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid":
                user = entry["user"]["username"]
                problems.append(f"RBAC refused {user}: {entry['verb']} {entry['requestURI']}")
        if self.process.exit_code is not None:
            problems.append(f"the manager exited with {self.process.exit_code}")
        return [*problems, "The end of its log:", *logged[-40:]] if problems else []


class Managers:
    """The one manager that runs against a control plane at a time."""

    def __init__(self, plane, audit_directory, name="manager"):
        self._name = name
        self._plane = plane
        self._audit_directory = audit_directory
        self._started = 0
        self._arguments = self._current = None
        self._barriers = {}

    async def _start(self, arguments):
        """It gets a port for its barrier, unless the test has given it one."""
        given = re.findall(r"--secure-port=([1-9]\d*)", " ".join(map(str, arguments)))
        port = ManagerPort(port=given and int(given[-1]))
        self._started += 1
        name = f"{self._name}-{self._started}"
        process = await self._plane.spawn(name, arguments if given else [*arguments, *port.flags])

        async def barrier():
            return await port.finishes_its_work() if process.exit_code is None else 0

        self._barriers[process] = barrier
        barriers.append(barrier)
        return process

    async def _stop(self, process):
        barriers.remove(self._barriers.pop(process))
        await process.stop()

    async def switch_to(self, implementation, controllers, flags=()):
        """Keeps the running manager if it is the one asked for."""
        arguments = [*command(self._plane, implementation, controllers), *flags]
        if arguments != self._arguments:
            await self.stop()
            process = await self._start(arguments)
            self._arguments = arguments
            self._current = ManagerUnderTest(process, self._audit_directory)
        return self._current

    @asynccontextmanager
    async def running(self, implementation, controllers, flags=(), proxy=None):
        """The only manager for the length of the block, in which it must stay sound."""
        if proxy is not None:  # A fault can read and rewrite JSON, but not protobuf.
            kubeconfig = proxy.kubeconfig_for(_USER)
            flags = [
                *flags,
                f"--kubeconfig={kubeconfig}",
                "--kube-api-content-type=application/json",
            ]
        manager = await self.switch_to(implementation, controllers, flags)
        try:
            yield manager
            assert not (problems := manager.take_problems()), "\n".join(problems)
        finally:
            print(manager.tail())
            await self.stop()

    @asynccontextmanager
    async def another(self, implementation, controllers, flags=()):
        """A second manager for the length of the block, for controllers that act at their start."""
        process = await self._start([*command(self._plane, implementation, controllers), *flags])
        try:
            yield process
        finally:
            await self._stop(process)
            print(process.log.read_text()[-4000:])

    async def stop(self):
        if self._current:
            await self._stop(self._current.process)
        self._arguments = self._current = None
