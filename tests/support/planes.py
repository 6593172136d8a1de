"""Control planes for the tests of the client, the informers and the runtime.

Under `python -m tools.servers --custom-kinds`, the newest release serves only custom kinds. Most of
these tests use ConfigMaps, so there `ConfigMap` becomes a custom kind with the same fields.
"""

from contextlib import contextmanager

from own_loop import run_on_own_loop
from pyinformer import Client
from pyinformer.api.core import v1
from pyinformer.testing import ControlPlane
from tools.servers.mixed_plane import MixedPlane, is_mixed

GROUP = "tests.example.com"

if is_mixed():

    class ConfigMap(v1.ConfigMap, group=GROUP, version="v1", plural="configmaps", namespaced=True):
        pass

    v1.ConfigMap = ConfigMap


async def _start(plane):
    from objects import install_crd  # It must import the class above.

    await plane.__aenter__()
    if is_mixed():
        async with Client.connect(kubeconfig=plane.kubeconfig) as client:
            await install_crd(client, GROUP, "ConfigMap", "configmaps")


@contextmanager
def running_plane(*api_server_args):
    """For a fixture that outlasts the tests' event loops."""
    kind = MixedPlane if is_mixed() else ControlPlane
    plane = kind(scheduler=False, api_server_args=api_server_args)
    run_on_own_loop(_start(plane))
    yield plane
    run_on_own_loop(plane.__aexit__())
