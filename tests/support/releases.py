"""The Kubernetes release that this run tests against, and skipping tests that need a newer one."""

import os

import pytest

from pyinformer.testing.control_plane.binaries import ETCD_VARIABLE
from tools.servers.mixed_plane import is_mixed

RELEASE = (os.environ.get("PYINFORMER_KUBERNETES_VERSION") or "1.34").removeprefix("v")


def _numbers(release):
    return [int(part) for part in release.split(".") if part.isdecimal()]


def is_before(release):
    """A release without a patch number stands for its newest patch."""
    ours = _numbers(RELEASE)
    return ours < _numbers(release)[: len(ours)]


def since(release, feature):
    """A mark for a test that needs `feature`, which the server has from `release` on."""
    return pytest.mark.skipif(is_before(release), reason=f"{feature} came in Kubernetes {release}")


_HAS_WATCH_LIST = _numbers(RELEASE)[1:2] not in ([31], [33])
with_streaming_lists = pytest.mark.skipif(
    not _HAS_WATCH_LIST,
    reason="The WatchList feature is off by default in Kubernetes 1.31 and 1.33",
)
STREAMS_CACHED_KINDS = _HAS_WATCH_LIST and bool(os.environ.get(ETCD_VARIABLE))
"""With conda-forge's etcd, the server streams only the lists that bypass its watch cache."""
with_newest_server = pytest.mark.skipif(
    not is_mixed(), reason="This needs `python -m tools.servers --custom-kinds`"
)
