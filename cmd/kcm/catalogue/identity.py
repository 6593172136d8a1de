"""The controllers of accounts and credentials."""

from collections.abc import Awaitable, Callable

from kcm.catalogue.entry import OWN_IDENTITY, Entry, Part, Skipped
from kcm.controller_files import ControllerFiles, FileFollower
from kcm.options import Options
from kcm_controllers.identity import pem
from kcm_controllers.identity.bootstrap import BootstrapSigner, TokenCleaner
from kcm_controllers.identity.clusterrole_aggregation import ClusterRoleAggregationController
from kcm_controllers.identity.legacy_token_cleaner import LegacyTokenCleaner
from kcm_controllers.identity.namespace_defaults import RootCAPublisher, ServiceAccountController
from kcm_controllers.identity.serviceaccount_token import TokenController
from kcm_controllers.identity.token_secrets import TokenSigner, is_token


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
