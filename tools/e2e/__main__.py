"""Runs tests/e2e in a sandbox. The arguments are pytest's; `--check` only checks the machine."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from pyinformer.testing import ControlPlaneError
from tools.e2e import programs, sandbox
from tools.e2e.commands import E2EError

_TOOLS = {
    "util-linux": ("unshare", "nsenter", "findmnt", "mount"),
    "Debian or a derivative": ("apt-get", "dpkg-deb"),
}


def what_is_missing() -> list[str]:
    if sys.platform != "linux":
        return [f"Linux (this is {platform.system()})"]
    missing = [] if os.geteuid() == 0 else ["root (try: sudo make e2e)"]
    for source, names in _TOOLS.items():
        missing += [f"{name}, from {source}" for name in names if not shutil.which(name)]
    if missing:
        return missing
    if tuple(map(int, platform.release().split(".")[:2])) < (5, 14):
        missing.append(f"Linux 5.14 or later (this is {platform.release()})")
    if not sandbox.own_cgroup():
        missing.append("a mounted cgroup2 hierarchy")
    trial = subprocess.run([*sandbox.UNSHARE, "--cgroup", "true"], capture_output=True, text=True)
    if trial.returncode:
        missing.append(f"the right to make namespaces ({trial.stderr.strip()})")
    return missing


def main(arguments: list[str]) -> int:
    if missing := what_is_missing():
        sys.exit("make e2e needs:" + "".join(f"\n  - {each}" for each in missing))
    if arguments == ["--check"]:
        return 0
    sandbox.die_with_parent()  # The run ends if make is killed.
    os.chdir(Path(__file__).parents[2])
    pytest = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
    if not any(argument.startswith("tests/") for argument in arguments):
        pytest += ["tests/e2e", "--numprocesses=2", "--dist=loadgroup"]
    try:
        return sandbox.run_inside([*pytest, *arguments], programs.install().environment())
    except (E2EError, ControlPlaneError) as error:
        sys.exit(f"make e2e: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
