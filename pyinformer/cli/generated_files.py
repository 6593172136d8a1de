"""Regenerating the files in a directory without overwriting a user's changes.

Each file's first line holds the command, its path and a checksum. Only a file that still matches
them is ever replaced or deleted, so a copy under another name belongs to the user too.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pyinformer.runtime.manifests.documents import File

_MAX_BYTES = 64 * 1024 * 1024


class ConflictError(Exception):
    """Writing would overwrite or delete a file that the user has made or changed."""


def _read(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(_MAX_BYTES)


def _mark(command: str, path: str) -> str:
    """JSON has no comments, so there the mark is the first member of the object."""
    opening = '{ "$comment": "' if path.endswith(".json") else "# "
    return f"{opening}`{command}` wrote {path}, with the checksum "


def _stamped(command: str, path: str, text: str) -> str:
    end = "."
    if path.endswith(".json"):
        text, end = text.removeprefix("{\n"), '.",'
    return f"{_mark(command, path)}{hashlib.sha256(text.encode()).hexdigest()[:16]}{end}\n{text}"


def _is_intact(command: str, path: str, text: str) -> bool:
    return text == _stamped(command, path, text.partition("\n")[2])


def text_if_changed(directory: Path, path: str, command: str) -> str | None:
    """The file's text, unless it is absent or as the command wrote it."""
    if (directory / path).is_file() and not _is_intact(
        command, path, text := _read(directory / path)
    ):
        return text
    return None


def write(directory: Path, files: Iterable[File], command: str) -> list[Path]:
    """Returns the editable files that were kept because the user has changed them.

    Raises `ConflictError`, before any write, if another file would lose the user's changes.
    """
    wanted = {file.path: file for file in files}
    existing = {
        file.relative_to(directory).as_posix(): _read(file)
        for folder in {folder for path in wanted for folder in Path(path).parents}
        for file in (directory / folder).glob("*")
        if file.suffix in (".yaml", ".json", ".tpl") and file.is_file()
    }
    marked = {path for path, text in existing.items() if text.startswith(_mark(command, path))}
    intact = {path for path in marked if _is_intact(command, path, existing[path])}
    changed = (marked | (existing.keys() & wanted.keys())) - intact
    # In a directory with no generated file, an existing values.yaml belongs to another chart.
    kept = {path for path in changed if marked and path in wanted and wanted[path].is_editable}
    if conflicts := sorted(changed - kept):
        names = ", ".join(str(directory / path) for path in conflicts)
        raise ConflictError(
            f"wrote nothing, since that would lose what you have in {names}; "
            "move that away, or choose another directory"
        )
    for path, file in wanted.items():
        if path not in kept and (text := _stamped(command, path, file.text)) != existing.get(path):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text, encoding="utf-8")
    for path in intact - wanted.keys():
        (directory / path).unlink()
    return [directory / path for path in sorted(kept)]
