"""The files whose changes reload the operator."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from pyinformer.cli import target
from pyinformer.testing.control_plane.errors import needs_extra

# Any other file may be one that the operator writes, which would reload it without end.
_SUFFIXES = ".py", ".yaml", ".yml"
_WAKE_MILLISECONDS = 200
"""The watching thread cannot be cancelled, so a Ctrl-C may wait this long for it."""


class WatchError(Exception):
    pass


@dataclass(frozen=True)
class Sources:
    directories: frozenset[Path]
    """Python and YAML files are watched anywhere below these."""
    extra: Sequence[Path]
    """These files, and all files below these directories, are watched too."""

    @classmethod
    def of(cls, text: str, extra: Sequence[Path]) -> Self:
        """Watches the current directory and the module's. The module is not imported."""
        name, _ = target.locate(text)
        if (spec := find_spec(name.partition(".")[0])) is None:
            raise target.no_module(name)
        own = [Path(each) for each in spec.submodule_search_locations or ()]
        if not own and spec.origin and spec.has_location:
            own = [Path(spec.origin).parent]
        return cls(frozenset(each.resolve() for each in (Path.cwd(), *own)), extra)

    def _is_watched(self, path: Path) -> bool:
        is_source = path.suffix in _SUFFIXES and any(map(path.is_relative_to, self.directories))
        return is_source or any(map(path.is_relative_to, self.extra))

    def changes(self) -> AsyncIterator[list[Path]]:
        """Yields the files of each burst of changes, such as an editor's save or a checkout."""
        with needs_extra():
            from watchfiles import DefaultFilter, awatch

        # An editor saves by replacing the file, which would end a watch of the file itself.
        roots = self.directories | {each if each.is_dir() else each.parent for each in self.extra}
        is_not_ignored = DefaultFilter()

        async def follow() -> AsyncIterator[list[Path]]:
            try:
                async for burst in awatch(
                    *roots,
                    watch_filter=lambda c, p: is_not_ignored(c, p) and self._is_watched(Path(p)),
                    rust_timeout=_WAKE_MILLISECONDS,
                    ignore_permission_denied=True,
                ):
                    yield sorted({Path(path) for _, path in burst})
            except OSError as error:
                raise WatchError(f"cannot watch {', '.join(map(str, roots))}: {error}") from None

        return follow()
