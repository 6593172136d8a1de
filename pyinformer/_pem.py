"""Reads keys and certificates from PEM files. No error quotes a file's contents."""

import codecs
import re
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pyinformer._async.followed_files import read_small
from pyinformer.client import ConfigError

_CUT_SHORT = re.compile(rb"-{1,5}|-----B.*|-----E[^-]*-{0,4}")
"""In a file that is cut short, this matches the last line that begins with a dash."""


def read(file: Path) -> bytes:
    try:
        return read_small(file).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"cannot read {file}: {error}") from None


def certificates(data: bytes, file: Path) -> list[x509.Certificate]:
    # The parser would leave out a last certificate that is only partly written.
    _, dash, rest = data.rpartition(b"\n-")
    if dash and _CUT_SHORT.fullmatch(b"-" + rest.partition(b"\n")[0].rstrip()):
        raise ConfigError(f"{file} ends in the middle of a PEM block")
    try:
        return x509.load_pem_x509_certificates(data)
    except (ValueError, x509.InvalidVersion):
        raise ConfigError(f"{file} holds no PEM certificate, or a broken one") from None


def private_key(data: bytes, file: Path) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ConfigError(f"{file} holds no unencrypted PEM private key") from None
