"""What mypy makes of a program. In strict mode, an `ignore` that is not needed is an error."""

import asyncio
import sys

from commands import EXAMPLES, finish

PROGRAM = """
from typing import assert_type

from pyinformer import Context, CustomResource, DaemonContext, Manager, Model
from pyinformer.api import Unstructured
from pyinformer.api.core.v1 import ConfigMap, NodeStatus, Pod, PodStatus

class Spec(Model): ...
class Status(Model):
    seen: int = 0
class Web(CustomResource[Spec, Status], group="example.com", version="v1"): ...

Manager("web", resync=60, crds=[Web])
Manager("web", resync="often")  # type: ignore[arg-type]
Manager("web", rsync=60)  # type: ignore[call-arg]

async def work(web: Web, pod: Pod, any: Unstructured, ctx: Context, daemon: DaemonContext) -> None:
    assert_type(await ctx.set_status(web, Status(seen=1)), Web)
    assert_type(await ctx.set_status(web, {"seen": 1}), Web)
    assert_type(await ctx.set_status(pod, PodStatus()), Pod)
    assert_type(await ctx.set_status(any, Status()), Unstructured)
    assert_type(await daemon.set_status(web, Status()), Web)
    assert_type(await daemon.set_status(web, lambda new: new.status.replace(seen=1)), Web)
    await ctx.set_status(web, Spec())  # type: ignore
    await ctx.set_status(web, PodStatus())  # type: ignore
    await ctx.set_status(pod, NodeStatus())  # type: ignore
    await ctx.set_status(ConfigMap(), Status())  # type: ignore
    await daemon.set_status(web, Spec())  # type: ignore
    await daemon.set_status(web, lambda new: new.spec)  # type: ignore
"""


async def test_mypy_refuses_a_wrong_status_or_option(tmp_path):
    await asyncio.to_thread((path := tmp_path / "program.py").write_text, PROGRAM)
    done = await finish(sys.executable, "-m", "mypy", "--strict", path, cwd=EXAMPLES.parent)
    assert done.code == 0, done
