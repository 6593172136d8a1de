"""A copy of kcm behind a proxy of its own, restarted as a kubelet would restart it."""

import asyncio
import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from manager_under_test import Follower, command
from pyinformer.testing import hang
from tests.faults.invariants import LEASE, Violation

_ROUTINE = re.compile(r'] "(started|skipping)')
# Sixteen blocks, so that each is soon used again.
_FLAGS = "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/20", "--secure-port=0"


def _is_for_lease(request):
    return "/kube-system/leases" in request.path


def is_work(request):
    """Whether this is a write that only a leader may make. Any copy may get its credentials."""
    if request.method == "GET" or _is_for_lease(request):
        return False
    return not (request.method == "POST" and "/kube-system/serviceaccounts" in request.path)


class Terms:
    """The Lease's duration. It grows while the machine is too busy for any copy to keep it."""

    def __init__(self, seconds):
        self._seconds = seconds
        self._strain = 0

    def lost(self):
        self._strain = min(self._strain + 1, 4)

    def sufficed(self):
        self._strain = max(self._strain - 1, 0)

    def flags(self):
        seconds = self._seconds * 2 ** max(self._strain - 1, 0)
        return [
            "--leader-elect",
            f"--leader-elect-lease-duration={seconds}s",
            f"--leader-elect-renew-deadline={seconds * 2 // 3}s",
            "--leader-elect-retry-period=500ms",
        ]


class Copy:
    def __init__(self, name, plane, proxy, observer, terms):
        self.name, self.proxy = name, proxy
        self._plane, self._observer, self._terms = plane, observer, terms
        kubeconfig = proxy.kubeconfig_for("system:kube-controller-manager")
        self._command = [*command(plane, "kcm", ["*"]), f"--kubeconfig={kubeconfig}", *_FLAGS]
        self._pid_file = plane.directory / f"{name}.pid"
        self._log = plane.directory / f"{name}.log"
        self._violation = self._killed = None
        self.process = self.identity = None
        self.starts = self.writes = 0
        self.watches = {}
        """The latest watch of each resource."""
        proxy.intercept(self._note, hang, times=None)

    def _note(self, request):
        """Sees each request before any fault does, and matches none."""
        if request.is_watch:
            self.watches[request.path.rpartition("/")[2]] = request
        elif is_work(request):
            self.writes += 1
            try:
                self._observer.write_began(self.identity, f"{request.method} {request.path}")
            except Violation as violation:
                self._violation = violation
        elif request.method != "GET" and LEASE.encode() in request.body:
            self.identity = json.loads(request.body)["spec"].get("holderIdentity") or self.identity
        return False

    @property
    def leads(self):
        running = self.process and self.process.exit_code is None
        return bool(running and self.identity and self.identity == self._observer.holder)

    async def run(self):
        self._log.touch()
        log = Follower(self._log)
        noting_pid = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self._pid_file]
        while True:
            self.identity, self.watches, logged = None, {}, []
            self.process = await self._plane.spawn(
                self.name, [*noting_pid, *self._command, *self._terms.flags()]
            )
            self.starts += 1
            code = None
            while code is None:
                await asyncio.sleep(0.1)
                code = self.process.exit_code
                logged = [*logged[-20:], *log.skip()]
                if self._violation:
                    raise self._violation
                if any("Traceback (most recent call last)" in line for line in logged):
                    raise Violation(f"{self.name} logged a traceback")
            if self._killed is not self.process:
                if not any("lost the Lease" in line for line in logged):
                    raise Violation(f"{self.name} exited with {code}, and not for its Lease")
                self._terms.lost()
            await asyncio.sleep(0.5)

    def signal(self, number):
        """Call it only while the copy `leads` or is frozen, so that the id is still its own."""
        if number == signal.SIGKILL:
            self._killed = self.process
        with suppress(ProcessLookupError):
            os.kill(int(self._pid_file.read_text()), number)

    def status(self, field):
        """A line of the kernel's account of the process; empty once it is gone."""
        with suppress(OSError):
            text = Path(f"/proc/{int(self._pid_file.read_text())}/status").read_text()
            if found := re.search(rf"^{field}:\s*(\S+)", text, re.M):
                return found[1]
        return ""

    def tail(self):
        lines = self._log.read_text(errors="replace").splitlines()
        return "\n".join([line for line in lines if not _ROUTINE.search(line)][-40:])
