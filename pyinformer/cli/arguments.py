"""Flags that choose objects, where argparse would silently drop all but the last value."""

import argparse
from typing import Any


class StoreOnce(argparse.Action):
    """Refuses a second value, since whoever gives two expects both to count."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "was given twice, but takes only one value")
        setattr(namespace, self.dest, values)
