"""The `pyinformer` command as a process."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

_FORMAT_WARNING = re.compile(r'Warning: unrecognized format "int(32|64)"\n')
PYINFORMER = [sys.executable, "-m", "pyinformer.cli"]
EXAMPLES = Path(__file__).parents[2] / "examples"


class Finished(NamedTuple):
    code: int
    out: str
    err: str


async def finish(*command, cwd=None, stdin=""):
    if cwd is not None:
        # Python misses an edit that keeps a module's size and comes within the same second.
        shutil.rmtree(Path(cwd, "__pycache__"), ignore_errors=True)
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
    # The server of 1.34.0 warns of these two formats by mistake.
    is_mistaken = os.environ.get("PYINFORMER_KUBERNETES_VERSION") == "1.34.0"
    err = _FORMAT_WARNING.sub("", done.err) if is_mistaken else done.err
    assert (done.code, err) == (0, ""), done.err
    return done.out
