"""The `pyinformer` command as a process."""

import asyncio
import sys
from pathlib import Path
from typing import NamedTuple

PYINFORMER = [sys.executable, "-m", "pyinformer.cli"]
EXAMPLES = Path(__file__).parents[2] / "examples"


class Finished(NamedTuple):
    code: int
    out: str
    err: str


async def finish(*command, cwd=None, stdin=""):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd
    )
    out, err = await process.communicate(stdin.encode())
    return Finished(process.returncode, out.decode(), err.decode())


async def kubectl(plane, *arguments, stdin=""):
    """Must succeed, without a warning."""
    command = plane.binary("kubectl"), f"--kubeconfig={plane.kubeconfig}"
    cache = f"--cache-dir={plane.directory / 'kubectl-cache'}"
    done = await finish(*command, cache, *arguments, stdin=stdin)
    assert (done.code, done.err) == (0, ""), done.err
    return done.out
