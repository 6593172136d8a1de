"""Creating the chosen controllers, and skipping those that cannot run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from kcm.catalogue.entry import Entry, ForServer, Part, Server, Skipped
from kcm.options import Options
from kcm.releases.gates import Features
from kcm.served_apis import ServedApis
from kcm.shadow.shadow import check_can_run

log = logging.getLogger("pyinformer.kcm")


@contextmanager
def _unless_skipped(entry: Entry) -> Iterator[None]:
    try:
        yield
    except Skipped as reason:
        log.info("skipping %s: %s", entry.name, reason)


class Roster:
    """The constructor creates the controllers that do not depend on the server."""

    def __init__(self, entries: Iterable[Entry], options: Options) -> None:
        self._options = options
        self._chosen: dict[Entry, Part | Sequence[Part] | ForServer] = {}
        for entry in entries:
            with _unless_skipped(entry):
                if options.shadow:
                    check_can_run(entry)
                if (workers := options.workers_of(entry.alias)) is not None and workers < 1:
                    raise Skipped("its --concurrent-*-syncs flag gives it no workers")
                create = entry.create
                self._chosen[entry] = create if isinstance(create, ForServer) else create(options)

    async def for_server(self, features: Features, apis: ServedApis) -> dict[Entry, Sequence[Part]]:
        """Returns the parts of each controller that can run with these gates and APIs."""
        found = {}
        for entry, made in self._chosen.items():
            with _unless_skipped(entry):
                if off := [name for name in entry.gates if not features[name]]:
                    raise Skipped(f"the feature gate {off[0]} is off")
                if isinstance(made, ForServer):
                    classes = {k: await apis.class_for(k, older) for k, older in made.kinds.items()}
                    made = made.create(self._options, Server(features, classes))
                parts = made if isinstance(made, Sequence) else [made]
                if not entry.waits_for_kinds and (missing := await apis.missing(parts)):
                    raise Skipped(f"the server does not serve {missing}")
                found[entry] = parts
        return found
