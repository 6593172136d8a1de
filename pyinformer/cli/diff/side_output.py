"""What an operator prints, logs or raises during `pyinformer diff`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from pyinformer.cli.diff.secret_values import SecretValues


class _WithoutSecrets:
    def __init__(self, stream: TextIO, secrets: SecretValues) -> None:
        self._stream, self._secrets = stream, secrets

    def write(self, text: str) -> int:
        self._stream.write(self._secrets.without(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def side_output(secrets: SecretValues) -> Iterator[None]:
    """Sends it to standard error, apart from the report, and hides the secrets known so far."""
    stream = cast(TextIO, _WithoutSecrets(sys.stderr, secrets))
    with ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                stack.callback(handler.setStream, handler.setStream(stream))
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
