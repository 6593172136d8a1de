"""The programs that the clusters are made of. They are unpacked into the user's cache."""

import os
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from pyinformer.testing.control_plane.binaries import fetch, find_binaries
from tools.e2e.commands import E2EError, run
from tools.image.scratch import scratch_beside

# conda-forge has no containerd, nft or busybox.
_DEBIAN = "busybox-static containerd containernetworking-plugins iproute2 nftables runc"
_APT_CONFIG = """
Dir::State::Lists "{0}/lists";
Dir::State::extended_states "{0}/extended_states";
Dir::Cache "{0}";
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


@dataclass(frozen=True)
class Programs:
    kubernetes: Path
    """The directory with kubeadm, the kubelet, the control plane and etcd."""
    services: Path
    """The directory with CoreDNS and PostgreSQL."""
    debian: Path
    """The root of the unpacked Debian packages."""

    def environment(self) -> dict[str, str]:
        """The variables with which these programs are found, and find their libraries."""
        debian = [self.debian / name for name in ("usr/sbin", "usr/bin", "sbin", "bin")]
        own = sysconfig.get_path("scripts")
        path = [own, self.kubernetes, *debian, os.environ["PATH"], "/usr/sbin", "/sbin"]
        multiarch = sysconfig.get_config_var("MULTIARCH")
        libraries = [self.debian / name / multiarch for name in ("usr/lib", "lib")]
        return {"PATH": ":".join(map(str, path)), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def _say(text: str) -> None:
    print(f"· {text}", flush=True)


def _unpack_debian_packages(target: Path) -> None:
    """Installing them would start containerd as a service of the machine, so apt only downloads."""
    with scratch_beside(target) as scratch:
        if target.exists():  # Another run has just fetched them.
            return
        _say(f"fetching Debian's {_DEBIAN.replace(' ', ', ')} (once)")
        for directory in "lists/partial", "archives/partial":
            (scratch / directory).mkdir(parents=True)
        (scratch / "apt.conf").write_text(_APT_CONFIG.format(scratch))
        apt = "apt-get", f"--config-file={scratch}/apt.conf", "--yes"
        run(*apt, "update")
        options = "--download-only", "--reinstall", "--no-install-recommends"
        run(*apt, "install", *options, *_DEBIAN.split(), timeout=900)
        for package in scratch.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", package, scratch / "root")
        (scratch / "root").rename(target)


def install() -> Programs:
    """Fetches whatever is not in the cache yet."""
    kubernetes = find_binaries(_say)
    if not (kubernetes / "kubelet").exists():
        raise E2EError(f"{kubernetes} has no kubelet; unset KUBEBUILDER_ASSETS")
    services = fetch(
        "e2e-services",
        ["coredns", "postgresql 17.*"],
        "cannot fetch CoreDNS and PostgreSQL from conda-forge: {error}",
        lambda: _say("fetching CoreDNS and PostgreSQL from conda-forge (once)"),
    )
    debian = services.parent.with_name("e2e-debian")
    if not debian.exists():
        _unpack_debian_packages(debian)
    return Programs(kubernetes, services, debian)
