"""Reading a file of settings or keys, which may have been mistaken for something endless."""

from pathlib import Path

_MOST_BYTES = 1024 * 1024


def read_small(file: Path) -> bytes:
    """Raises OSError, or ValueError."""
    with file.open("rb") as stream:
        data = stream.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError("it is larger than 1 MiB")
    return data
