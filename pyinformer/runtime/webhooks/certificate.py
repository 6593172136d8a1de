"""A serving certificate that follows its files."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import NoReturn

from pyinformer.runtime.serving import ServingError

log = logging.getLogger("pyinformer.webhook")

_POLL_SECONDS = 1


class ServingCertificate:
    """`tls` presents the last good pair, so a rotation that is half done breaks nothing.

    The constructor reads files; call it in a thread.
    """

    def __init__(self, directory: Path) -> None:
        self._files = directory / "tls.crt", directory / "tls.key"
        self._contents: list[bytes] = []
        self._reload()
        self.tls = self._current
        self.tls.sni_callback = self._present_current

    def _present_current(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._current

    def _reload(self) -> bool:
        try:
            contents = [file.read_bytes() for file in self._files]
            if contents == self._contents:
                return False
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            # With no password at all, OpenSSL would ask the terminal for an encrypted key's.
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            pair = " and ".join(map(str, self._files))
            reason = (
                "not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else None
            )
            raise ServingError(f"cannot serve with {pair}: {reason or error.strerror}") from None
        self._current, self._contents = context, contents
        return True

    async def follow(self) -> NoReturn:
        complaint = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if await asyncio.to_thread(self._reload):
                    log.info("serving with the new %s", self._files[0])
                complaint = None
            except ServingError as error:
                if complaint != str(error):
                    log.warning("%s; keeping the last good pair", error)
                complaint = str(error)
