"""The namespaces that a run lives in.

Inside, the machine's file systems are read-only, whatever is written stays in memory, and the only
network is the one that the nodes are attached to. The kernel frees all of it with the last process.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.e2e.commands import E2EError, run

SCRATCH = Path("/var/pyinformer-e2e")
"""A directory in memory, which the tests and all nodes share. It exists only in the sandbox."""

UNSHARE = (
    *("unshare", "--mount", "--net", "--pid", "--uts", "--ipc"),
    *("--fork", "--kill-child", "--mount-proc"),
)

_PR_SET_PDEATHSIG = 1
_KEPT_VARIABLES = "HOME", "XDG_CACHE_HOME", "KUBEBUILDER_ASSETS", "TERM", "COLUMNS", "LANG"
# The kubelet sets these unless they have these values. It is shown files in their place.
_KUBELET_SYSCTLS = {
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def own_cgroup() -> Path | None:
    """This process's directory in the version 2 hierarchy, if the machine has one."""
    found = subprocess.run(["findmnt", "-nft", "cgroup2", "-o", "TARGET"], capture_output=True)
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        if line.startswith("0::/") and found.stdout:
            return Path(os.fsdecode(found.stdout.strip()), line.removeprefix("0::/"))
    return None


def run_inside(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Runs `command` in a new sandbox, and returns its exit code once the sandbox is gone."""
    parent = own_cgroup()
    assert parent
    cgroup = parent / f"pyinformer-e2e.{os.getpid()}"

    def join_cgroup() -> None:
        die_with_parent()
        (cgroup / "cgroup.procs").write_text("0")

    environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    # In a session of its own, the janitor survives a signal to this command's process group.
    with subprocess.Popen(
        [sys.executable, "-I", Path(__file__).with_name("janitor.py"), cgroup],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as janitor:
        assert janitor.stdout
        if not janitor.stdout.readline():
            raise E2EError("the kubelet cannot run without a cgroup of its own")
        return subprocess.call(
            [*UNSHARE, "--cgroup", sys.executable, "-m", __spec__.name, *command],
            env={**environment, **variables},
            preexec_fn=join_cgroup,
        )


def kernel_mounts() -> list[list[str]]:
    """The commands that leave a new /proc and /sys with no setting of the machine to write to.

    What is under /proc/sys/net belongs to the network namespace, and stays writable.
    """
    settings = [str(path) for path in Path("/proc/sys").iterdir() if path.name != "net"]
    return [
        ["mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys"],
        ["mount", "-t", "cgroup2", "cgroup2", "/sys/fs/cgroup"],
        *(["mount", "-o", "bind,ro", path, path] for path in settings),
        *(
            ["mount", "--bind", f"{SCRATCH}/sysctls/{name}", f"/proc/sys/{name}"]
            for name in _KUBELET_SYSCTLS
        ),
    ]


def _protect_the_machine() -> None:
    mounts = json.loads(run("findmnt", "--json", "--list", "--uniq", "-o", "TARGET"))
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    for mount in mounts["filesystems"]:
        if Path(mount["target"]).parts[1:2] not in [("dev",), ("proc",), ("run",), ("sys",)]:
            # With `bind`, this changes the mount in this namespace and not the file system.
            run("mount", "-o", "remount,bind,ro", mount["target"])
    # Mount points and host paths are made in these directories.
    for name in "etc", "usr", "var":
        upper, work = Path("/run/overlays", name), Path("/run/overlays", f"{name}.work")
        upper.mkdir(parents=True)
        work.mkdir()
        options = f"lowerdir=/{name},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", options, "overlay", f"/{name}")
    # The machine's name servers cannot be reached, and asking them would only take time.
    Path("/etc/resolv.conf").unlink(missing_ok=True)
    Path("/etc/resolv.conf").touch()
    SCRATCH.mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", SCRATCH)
    for name, value in _KUBELET_SYSCTLS.items():
        file = SCRATCH / "sysctls" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")
    for command in kernel_mounts():
        run(*command)


def _main(command: Sequence[str]) -> int:
    """The sandbox's first process."""
    if os.getpid() != 1:
        sys.exit("this runs only in the namespaces that `make e2e` makes")
    os.umask(0o022)
    try:
        _protect_the_machine()
        run("ip", "link", "set", "lo", "up")
    except E2EError as error:
        sys.exit(f"cannot set up the sandbox: {error}")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    (SCRATCH / "tmp").mkdir()
    for name in "TMPDIR", "KUBECACHEDIR", "HYPOTHESIS_STORAGE_DIRECTORY":
        os.environ[name] = f"{SCRATCH}/tmp"
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the command's to handle.
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
