"""Choosing the release to behave as from the server's, within Kubernetes' version skew policy."""

import logging
import re

from kcm.options import Options
from kcm.releases import NEWEST, OLDEST
from kcm.releases.gates import Features, features_of
from pyinformer.client import ConfigError

log = logging.getLogger("pyinformer.kcm")

_IF_UNKNOWN = 34
"""This is the oldest release that kcm supports, whose defaults every later server takes."""


def release_in(version: bytes) -> int | None:
    """Reads the reply to `GET /version`. A server that emulates a release counts as that one."""
    for pattern in rb'"emulationMinor":\s*"(\d{1,3})\D', rb'"gitVersion":\s*"v1\.(\d{1,3})\D':
        if found := re.search(pattern, version):
            return int(found[1])
    return None


def features_for(server: int | None, options: Options) -> Features:
    """Raises `ConfigError` if the server is too new, or its release refuses `--feature-gates`."""
    if server is not None and server > NEWEST + 1 and not options.allow_version_skew:
        raise ConfigError(
            f"the server is Kubernetes 1.{server}, and kcm knows releases only up to 1.{NEWEST}; "
            "upgrade kcm, or start it with --allow-version-skew"
        )
    release = options.emulated_version or max(OLDEST, min(server or _IF_UNKNOWN, NEWEST))
    try:
        features = features_of(release, options.feature_gates)
    except ValueError as error:
        raise ConfigError(f"--feature-gates in Kubernetes 1.{release}: {error}") from None
    if server in (release, release + 1):
        log.info("kcm behaves as Kubernetes 1.%d", release)
    else:
        theirs = "unknown" if server is None else f"1.{server}"
        log.warning(
            "kcm behaves as Kubernetes 1.%d, but the server's release is %s", release, theirs
        )
    for warning in features.warnings:
        log.warning("%s", warning)
    return features
