"""Reads the root CA's file for publishing."""

import logging
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from pyinformer._pem import certificates, read

log = logging.getLogger("pyinformer.controller.root-ca-cert-publisher")


def ca_bundle(file: Path) -> str:
    """Returns the file's text unchanged, so that the Go binary would publish the same bytes.

    If the file holds a private key, only its certificates are returned.
    """
    data = read(file)
    found = certificates(data, file)
    if b"PRIVATE KEY" in data:
        log.warning("%s holds a private key, so only its certificates are published", file)
        data = b"".join(each.public_bytes(Encoding.PEM) for each in found)
    return data.decode(errors="replace")
