"""The controllers of CertificateSigningRequests."""

import argparse
from pathlib import Path

from kcm.catalogue.entry import Entry, Part, Skipped
from kcm.flag_types import optional_file, period
from kcm_controllers.identity.csr import signers
from kcm_controllers.identity.csr.approving import ApprovingController
from kcm_controllers.identity.csr.authority import Authority
from kcm_controllers.identity.csr.cleaning import CleaningController
from kcm_controllers.identity.csr.signing import SigningController
from pyinformer.client import ConfigError

_GENERAL = "cluster-signing"
_SIGNERS = {
    f"{_GENERAL}-kubelet-serving": signers.KUBELET_SERVING,
    f"{_GENERAL}-kubelet-client": signers.KUBELET_CLIENT,
    f"{_GENERAL}-kube-apiserver-client": signers.CLIENT,
    f"{_GENERAL}-legacy-unknown": signers.LEGACY,
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("signing certificates").add_argument
    for stem, signer in {_GENERAL: "all four signers", **_SIGNERS}.items():
        add(f"--{stem}-cert-file", type=optional_file, metavar="FILE", help=f"the CA of {signer}")
        add(f"--{stem}-key-file", type=optional_file, metavar="FILE", help="its key")
    add(
        f"--{_GENERAL}-duration",
        type=period,
        default="8760h",
        metavar="DURATION",
        help="the longest that a certificate lives (default: 8760h)",
    )


def _authority(given: argparse.Namespace, stem: str) -> Authority | None:
    files: list[Path] = [
        getattr(given, f"{stem.replace('-', '_')}_{w}_file") for w in ("cert", "key")
    ]
    if any(files) and not all(files):
        raise ConfigError(f"--{stem}-cert-file and --{stem}-key-file must be given together")
    return Authority(*files) if all(files) else None


def _signing(given: argparse.Namespace) -> Part:
    found = {signer: _authority(given, stem) for stem, signer in _SIGNERS.items()}
    authorities = {signer: authority for signer, authority in found.items() if authority}
    if general := _authority(given, _GENERAL):
        if authorities:
            raise ConfigError(f"--{_GENERAL}-cert-file cannot be given with one signer's own files")
        authorities = dict.fromkeys(signers.RULES, general)
    if not authorities:
        raise Skipped(f"there is no --{_GENERAL}-cert-file")
    return SigningController(authorities, given.cluster_signing_duration)


ENTRIES = tuple(
    Entry(
        f"certificatesigningrequest-{role}-controller",
        f"csr{role}",
        create,
        "certificate-controller",
    )
    for role, create in {
        "approving": lambda _: ApprovingController(),
        "cleaner": lambda _: CleaningController(),
        "signing": _signing,
    }.items()
)
