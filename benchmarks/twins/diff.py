"""`pyinformer diff` of the operator, beside `kubectl diff` of only the children that it makes."""

import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio

from benchmarks.load.measures import WALL
from benchmarks.measures import Results, Target, in_turns, of_peer
from benchmarks.rough.case import Scene
from benchmarks.stage import BenchmarkError, Peer
from benchmarks.twins import widgets
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import ControlPlane, install_crds

NAME = "diff"
OURS = Peer("pyinformer", (Path(sys.executable).with_name("pyinformer"), "diff", widgets.__file__))
KUBECTL = Peer("kubectl", ("diff", "--server-side", "--force-conflicts", "--concurrency=16", "-f-"))


async def measure(scale: float) -> Results:
    """No resource has been reconciled yet, so each would get its child and its status."""
    names = [f"w{number}" for number in range(max(1, round(3000 * scale)))]
    async with AsyncExitStack() as stack:
        plane = await stack.enter_async_context(ControlPlane(scheduler=False))
        client = await stack.enter_async_context(
            Client.connect(kubeconfig=plane.kubeconfig, qps=None)
        )
        await install_crds(client, widgets.Widget)
        scene = Scene(plane, client, "default", 1, stack)
        await scene.each(scene.create(widgets.Widget, name, spec={"value": "1"}) for name in names)
        children = (
            ConfigMap(metadata=ObjectMeta(name=name), data={"value": "1"}) for name in names
        )
        manifests = b"\n".join(child.to_json() for child in children)

        async def run(peer: Peer) -> dict[str, float]:
            kubectl = plane.binary("kubectl"), f"--cache-dir={plane.directory / 'kubectl'}"
            command = [*(kubectl if peer is KUBECTL else ()), *peer.command]
            began = time.monotonic()
            done = await anyio.run_process(
                [*command, f"--kubeconfig={plane.kubeconfig}"], input=manifests, check=False
            )
            if done.returncode != 1 or done.stdout.count(b"+  value: ") < len(names):
                raise BenchmarkError(f"{peer.name} missed changes: {done.stderr[-2000:]!r}")
            return {WALL: time.monotonic() - began}

        return await in_turns(NAME, (OURS, KUBECTL), 1, run)


TARGETS = [Target("seconds to diff 3,000 objects", of_peer(NAME, WALL, OURS), most=60)]
