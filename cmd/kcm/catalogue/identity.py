"""The controllers of accounts and credentials."""

from collections.abc import Awaitable, Callable

from kcm.catalogue.entry import OWN_IDENTITY, Entry, ForServer, Part, Server, Skipped
from kcm.controller_files import ControllerFiles, FileFollower
from kcm.options import Options
from kcm_controllers.identity import pem
from kcm_controllers.identity.bootstrap import BootstrapSigner, TokenCleaner
from kcm_controllers.identity.clusterrole_aggregation import ClusterRoleAggregationController
from kcm_controllers.identity.legacy_token_cleaner import LegacyTokenCleaner
from kcm_controllers.identity.namespace_defaults import RootCAPublisher, ServiceAccountController
from kcm_controllers.identity.pod_certificates import PodCertificateCleaner
from kcm_controllers.identity.serviceaccount_token import TokenController
from kcm_controllers.identity.token_secrets import TokenSigner, is_token
from kcm_controllers.identity.trust_bundle import KEY, TrustBundlePublisher
from pyinformer.api.certificates.v1 import ClusterTrustBundle, PodCertificateRequest


async def _no_ca() -> str:
    return ""


def _root_ca(options: Options, files: ControllerFiles) -> Callable[[], Awaitable[str]]:
    return files.add(options.root_ca_file, pem.ca_bundle) if options.root_ca_file else _no_ca


def _tokens(options: Options) -> list[Part]:
    if not (key := options.service_account_private_key_file):
        raise Skipped("there is no --service-account-private-key-file")
    files = ControllerFiles()
    controller = TokenController(files.add(key, TokenSigner), _root_ca(options, files))
    return [controller, FileFollower(files, controller, is_token)]


def _publisher(options: Options) -> list[Part]:
    files = ControllerFiles()
    controller = RootCAPublisher(_root_ca(options, files))
    return [controller, FileFollower(files, controller)]


def _trust_bundle(options: Options, server: Server) -> list[Part]:
    if not options.root_ca_file:
        raise Skipped("there is no --root-ca-file, and the kubeconfig has no CA")
    files = ControllerFiles()
    controller = TrustBundlePublisher(server.served(ClusterTrustBundle), _root_ca(options, files))
    return [controller, FileFollower(files, controller, lambda _: False, key=KEY)]


def _pod_certificates(_: Options, server: Server) -> Part:
    return PodCertificateCleaner(server.served(PodCertificateRequest))


_BUNDLE_PUBLISHER = "kube-apiserver-serving-clustertrustbundle-publisher"
_BEFORE_V1 = "v1beta1", "v1alpha1"

ENTRIES = (
    Entry(
        f"{_BUNDLE_PUBLISHER}-controller",
        f"{_BUNDLE_PUBLISHER}-controller",
        ForServer(_trust_bundle, {ClusterTrustBundle: _BEFORE_V1}),
        _BUNDLE_PUBLISHER,
        gates=("ClusterTrustBundle",),
    ),
    Entry(
        "podcertificaterequest-cleaner-controller",
        "podcertificaterequest-cleaner-controller",
        ForServer(_pod_certificates, {PodCertificateRequest: _BEFORE_V1}),
        gates=("PodCertificateRequest",),
    ),
    Entry("serviceaccount-controller", "serviceaccount", lambda _: ServiceAccountController()),
    Entry("serviceaccount-token-controller", "serviceaccount-token", _tokens, OWN_IDENTITY),
    Entry(
        "legacy-serviceaccount-token-cleaner-controller",
        "legacy-service-account-token-cleaner",
        lambda options: LegacyTokenCleaner(options.legacy_service_account_token_clean_up_period),
    ),
    Entry(
        "root-ca-certificate-publisher-controller",
        "root-ca-cert-publisher",
        _publisher,
    ),
    Entry(
        "clusterrole-aggregation-controller",
        "clusterrole-aggregation",
        lambda _: ClusterRoleAggregationController(),
    ),
    Entry(
        "bootstrap-signer-controller",
        "bootstrapsigner",
        lambda _: BootstrapSigner(),
        on_by_default=False,
    ),
    Entry(
        "token-cleaner-controller", "tokencleaner", lambda _: TokenCleaner(), on_by_default=False
    ),
)
