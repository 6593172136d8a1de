"""The controllers of CertificateSigningRequests."""

from pathlib import Path

from kcm.catalogue.entry import Entry, Part, Skipped
from kcm.options import Options
from kcm_controllers.identity.csr import request
from kcm_controllers.identity.csr.approving import ApprovingController
from kcm_controllers.identity.csr.authority import CertificateAuthority
from kcm_controllers.identity.csr.cleaning import CleaningController
from kcm_controllers.identity.csr.signing import SigningController
from pyinformer.client import ConfigError


def _authority(
    stem: str, certificate: Path | None, key: Path | None
) -> CertificateAuthority | None:
    if certificate and key:
        return CertificateAuthority(certificate, key)
    if certificate or key:
        flag = f"--cluster-signing{stem}"
        raise ConfigError(f"{flag}-cert-file and {flag}-key-file must be given together")
    return None


def _signing(options: Options) -> Part:
    found = {
        request.KUBELET_SERVING: _authority(
            "-kubelet-serving",
            options.cluster_signing_kubelet_serving_cert_file,
            options.cluster_signing_kubelet_serving_key_file,
        ),
        request.KUBELET_CLIENT: _authority(
            "-kubelet-client",
            options.cluster_signing_kubelet_client_cert_file,
            options.cluster_signing_kubelet_client_key_file,
        ),
        request.CLIENT: _authority(
            "-kube-apiserver-client",
            options.cluster_signing_kube_apiserver_client_cert_file,
            options.cluster_signing_kube_apiserver_client_key_file,
        ),
        request.LEGACY: _authority(
            "-legacy-unknown",
            options.cluster_signing_legacy_unknown_cert_file,
            options.cluster_signing_legacy_unknown_key_file,
        ),
    }
    authorities = {signer: authority for signer, authority in found.items() if authority}
    certificate, key = options.cluster_signing_cert_file, options.cluster_signing_key_file
    if authorities and (certificate or key):
        raise ConfigError("--cluster-signing-cert-file cannot be given with one signer's own files")
    if certificate and key:
        authorities = dict.fromkeys(request.RULES, CertificateAuthority(certificate, key))
    if not authorities:
        raise Skipped(f"there is no --cluster-signing-{'key' if certificate else 'cert'}-file")
    return SigningController(authorities, options.cluster_signing_duration)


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
