"""Reading and writing the files that hold tokens and keys. Call these functions in a thread."""

import atexit
import hashlib
import shutil
import tempfile
import threading
from pathlib import Path

_MAX_TOKEN_BYTES = 1024 * 1024
_lock = threading.Lock()
_directory: Path | None = None


def read_token(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_MAX_TOKEN_BYTES + 1)
    if len(content) > _MAX_TOKEN_BYTES:
        raise ValueError(f"the token file {path} is larger than 1 MiB")
    if not (token := content.decode("utf-8-sig").strip()):
        raise ValueError(f"the token file {path} is empty")
    return token


def replace_file(path: Path, content: bytes) -> None:
    """Replaces the file in one step, with one that only its owner can read."""
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        draft = Path(directory, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(path)


def temporary_file(content: bytes, name: str = "") -> str:
    """The path of a private file with this content, since OpenSSL loads keys only from files.

    The file lasts until the process exits, or until other content is given the same `name`.
    """
    global _directory
    with _lock:
        if _directory is None or not _directory.exists():
            _directory = Path(tempfile.mkdtemp(prefix="pyinformer-"))
            atexit.register(shutil.rmtree, _directory, ignore_errors=True)
        path = _directory / (name or hashlib.sha256(content).hexdigest())
        if name or not path.exists():
            replace_file(path, content)
    return str(path)
