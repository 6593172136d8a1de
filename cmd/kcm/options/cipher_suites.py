"""The TLS cipher suites of `--tls-cipher-suites`, which are named as in Go."""

import re
from collections.abc import Iterable

_SUITE = re.compile(
    r"TLS_(?:(ECDHE_(?:ECDSA|RSA))|RSA)_WITH_(AES_128_(?:CBC_SHA|CBC_SHA256|GCM_SHA256)"
    r"|AES_256_(?:CBC_SHA|GCM_SHA384)|CHACHA20_POLY1305(?:_SHA256)?|RC4_128_SHA|3DES_EDE_CBC_SHA)"
)
_SUITE_OF_1_3 = re.compile(r"TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)")


def check_cipher_suites(suites: Iterable[str]) -> None:
    for suite in suites:
        if not (_SUITE.fullmatch(suite) or is_of_tls_1_3(suite)):
            raise ValueError(f"argument --tls-cipher-suites: {suite!r} is not the name of a suite")


def is_of_tls_1_3(suite: str) -> bool:
    return bool(_SUITE_OF_1_3.fullmatch(suite))


def openssl_name(suite: str) -> str:
    """OpenSSL's name for a suite of TLS 1.2."""
    parts = _SUITE.fullmatch(suite)
    assert parts, "the flag takes no other"
    cipher = parts[2].replace("AES_", "AES").replace("_CBC", "").replace("1305_SHA256", "1305")
    return "_".join(filter(None, [parts[1], cipher])).replace("_", "-")
