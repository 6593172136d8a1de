"""The controllers of accounts and credentials."""

from kcm.catalogue.entry import OWN_IDENTITY, Entry, Part, Skipped
from kcm.options import Options
from kcm_controllers.identity import pem
from kcm_controllers.identity.bootstrap import BootstrapSigner, TokenCleaner
from kcm_controllers.identity.clusterrole_aggregation import ClusterRoleAggregationController
from kcm_controllers.identity.legacy_token_cleaner import LegacyTokenCleaner
from kcm_controllers.identity.namespace_defaults import RootCAPublisher, ServiceAccountController
from kcm_controllers.identity.serviceaccount_token import TokenController
from kcm_controllers.identity.token_secrets import TokenSigner


def _root_ca(options: Options) -> str:
    return pem.ca_bundle(options.root_ca_file) if options.root_ca_file else ""


def _tokens(options: Options) -> Part:
    if not (file := options.service_account_private_key_file):
        raise Skipped("there is no --service-account-private-key-file")
    return TokenController(TokenSigner(file), _root_ca(options))


ENTRIES = (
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
        lambda options: RootCAPublisher(_root_ca(options)),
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
