"""Keys and certificates from PEM files. No error quotes a file's contents."""

import codecs
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from kcm_controllers.small_files import read_small
from pyinformer.client import ConfigError


def read(file: Path) -> bytes:
    try:
        return read_small(file).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"cannot read {file}: {error}") from None


def certificates(data: bytes, file: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(data)
    except (ValueError, x509.InvalidVersion):
        raise ConfigError(f"{file} holds no PEM certificate, or a broken one") from None


def private_key(data: bytes, file: Path) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ConfigError(f"{file} holds no unencrypted PEM private key") from None


def ca_bundle(file: Path) -> str:
    """As it is, so that another manager with the same file finds nothing to change."""
    data = read(file)
    certificates(data, file)
    if b"PRIVATE KEY" in data:
        raise ConfigError(f"{file} holds a private key, which every pod would be shown")
    return data.decode(errors="replace")
