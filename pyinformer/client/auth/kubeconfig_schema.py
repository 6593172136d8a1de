"""The fields of a kubeconfig that the client uses. Like kubectl, it ignores any others."""

from base64 import b64decode
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import field

from pyinformer.client import go_yaml

T = TypeVar("T")

# The values of these fields are not text, so an unquoted `y` or `1e3` has Go's meaning there.
_NOT_TEXT = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "extension")


class _Section(msgspec.Struct, rename="kebab", frozen=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # The fields may hold secrets.


class Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedExtension(_Section, frozen=True):
    name: Any = ""
    extension: Any = None


class Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: Any = False
    extensions: tuple[NamedExtension, ...] = ()


class ExecEnvVar(_Section, frozen=True):
    name: str
    value: str = ""


class ExecConfig(_Section, rename="camel", frozen=True):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[ExecEnvVar, ...] = ()
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProvider(_Section, frozen=True):
    name: str = ""
    config: dict[str, str] = field(default_factory=dict)


class User(_Section, frozen=True):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = field(default_factory=dict)


def _normalized(value: Any, key: str = "") -> Any:
    """To Go, a null or empty field is an absent one, and a null in a list is an empty item."""
    if key in _NOT_TEXT:
        return go_yaml.as_go_reads(value)
    if key in ("certificate-authority-data", "client-certificate-data", "client-key-data"):
        try:  # Go takes a list of bytes as well as base64.
            return bytes(value) if isinstance(value, list) else b64decode(value)
        except (TypeError, ValueError):
            raise ValueError(f"{key} is not base64") from None
    if isinstance(value, dict):
        given = {name: member for name, member in value.items() if member not in (None, "")}
        return {name: _normalized(member, name) for name, member in given.items()}
    if isinstance(value, list):
        empty: Any = {} if key in ("env", "extensions") else ""
        return [empty if item is None else _normalized(item) for item in value]
    return str(value) if isinstance(value, str) else value


def convert(section: Any, kind: type[T]) -> T:
    """Checks a section of a kubeconfig. A `ValueError` names the field and quotes no secret."""
    try:
        return msgspec.convert(_normalized(section), kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
