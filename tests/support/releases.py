"""The Kubernetes release that this run tests against, and skipping tests that need a newer one."""

import os

import pytest

RELEASE = (os.environ.get("PYINFORMER_KUBERNETES_VERSION") or "1.34").removeprefix("v")


def _numbers(release):
    return [int(part) for part in release.split(".") if part.isdecimal()]


def since(release, feature):
    """A mark for a test that needs `feature`, which the server has from `release` on."""
    is_older = _numbers(RELEASE) < _numbers(release)
    return pytest.mark.skipif(is_older, reason=f"{feature} came in Kubernetes {release}")


with_streaming_lists = pytest.mark.skipif(
    _numbers(RELEASE)[1:2] in ([31], [33]),
    reason="The WatchList feature is off by default in Kubernetes 1.31 and 1.33",
)
