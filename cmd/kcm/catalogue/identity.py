"""The controllers of accounts and credentials."""

import argparse

from kcm.catalogue.entry import OWN_IDENTITY, Entry, Part, Skipped
from kcm.flag_types import optional_file, period
from kcm_controllers.identity import pem
from kcm_controllers.identity.bootstrap_signer import BootstrapSigner
from kcm_controllers.identity.clusterrole_aggregation import ClusterRoleAggregationController
from kcm_controllers.identity.legacy_token_cleaner import LegacyTokenCleaner
from kcm_controllers.identity.root_ca_publisher import RootCAPublisher
from kcm_controllers.identity.serviceaccount import ServiceAccountController
from kcm_controllers.identity.serviceaccount_token import TokenController
from kcm_controllers.identity.token_cleaner import TokenCleaner
from kcm_controllers.identity.token_signer import TokenSigner


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("service accounts").add_argument
    add(
        "--service-account-private-key-file",
        type=optional_file,
        metavar="FILE",
        help="the RSA or ECDSA key that signs the tokens in Secrets",
    )
    add(
        "--root-ca-file",
        type=optional_file,
        metavar="FILE",
        help="the CA that pods are to trust the API server by (default: the kubeconfig's)",
    )
    add(
        "--legacy-service-account-token-clean-up-period",
        type=period,
        default="8760h",
        metavar="DURATION",
        help="how long a generated token may go unused (default: 8760h)",
    )


def _root_ca(given: argparse.Namespace) -> str:
    file = given.root_ca_file or given.server_ca_file
    return pem.ca_bundle(file) if file else ""


def _tokens(given: argparse.Namespace) -> Part:
    if not (file := given.service_account_private_key_file):
        raise Skipped("there is no --service-account-private-key-file")
    return TokenController(TokenSigner(file), _root_ca(given))


ENTRIES = (
    Entry("serviceaccount-controller", "serviceaccount", lambda _: ServiceAccountController()),
    Entry("serviceaccount-token-controller", "serviceaccount-token", _tokens, OWN_IDENTITY),
    Entry(
        "legacy-serviceaccount-token-cleaner-controller",
        "legacy-service-account-token-cleaner",
        lambda given: LegacyTokenCleaner(given.legacy_service_account_token_clean_up_period),
    ),
    Entry(
        "root-ca-certificate-publisher-controller",
        "root-ca-cert-publisher",
        lambda given: RootCAPublisher(_root_ca(given)),
    ),
    Entry(
        "clusterrole-aggregation-controller",
        "clusterrole-aggregation",
        lambda _: ClusterRoleAggregationController(),
    ),
    Entry(
        "bootstrap-signer-controller", "bootstrapsigner", lambda _: BootstrapSigner(), in_star=False
    ),
    Entry("token-cleaner-controller", "tokencleaner", lambda _: TokenCleaner(), in_star=False),
)
