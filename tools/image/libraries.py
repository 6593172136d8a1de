"""The shared libraries that programs need in an image."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path


def needed_by(programs: Iterable[Path], environment: Mapping[str, str] | None = None) -> set[Path]:
    """Each library that the loader finds for `programs`, and the loader itself."""
    # ldd fails for a static program, which needs nothing.
    found = subprocess.run(["ldd", *programs], capture_output=True, text=True, env=environment)
    return {Path(path) for path in re.findall(r"(?m)(?:=> |^\t)(/.*) \(0x", found.stdout)}


def copy_to(root: Path, source: Path, path: Path | str) -> None:
    """Puts the file `source`, or the one that it links to, at `path` in the image at `root`."""
    target = root / Path(path).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
