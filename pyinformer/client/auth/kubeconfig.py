"""Reading and merging kubeconfig files by kubectl's rules, and saving OIDC tokens to them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from pyinformer.client import go_yaml
from pyinformer.client.auth.kubeconfig_schema import Cluster, Context, User, convert
from pyinformer.client.auth.secret_files import replace_file
from pyinformer.client.errors import ConfigError

_MAX_BYTES = 16 * 1024 * 1024

Document = dict[str, Any]
Section = TypeVar("Section", Context, Cluster, User)


@dataclass(frozen=True)
class SelectedContext:
    """A context with its cluster and user, whose paths are absolute.

    A section that no file has is empty, as it is to kubectl.
    """

    name: str
    context: Context
    cluster: Cluster
    user: User
    user_file: Path | None
    """This is the file that has the user's entry, or None if no file has one."""
    why_no_server: str
    """This is the error message to use if the cluster turns out to have no server."""


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise ConfigError(f"the kubeconfig {path} is larger than {_MAX_BYTES >> 20} MiB")
    try:
        document = go_yaml.load(content)
    except ValueError as error:
        raise ConfigError(f"the kubeconfig {path} {error}") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} is not a kubeconfig: it holds no map of settings")
    return document or {}


def _entry_names(path: Path, document: Document, kind: str) -> list[Any]:
    """The names in the list of contexts, clusters or users. An absent name is the empty one."""
    entries = document.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(isinstance(item, dict | None) for item in entries):
        raise ConfigError(f"in the kubeconfig {path}, {kind}s must be a list of named entries")
    names = ((entry or {}).get("name") for entry in entries)
    return ["" if name is None else name for name in names]


def _find(
    documents: Mapping[Path, Document], section: type[Section], name: str
) -> tuple[Section, Path | None]:
    """The section of that name from the first file that has it, and that file."""
    kind, misnamed_in = section.__name__.lower(), None
    for path, document in documents.items():
        names = _entry_names(path, document, kind)
        if name in names:
            entry = document[f"{kind}s"][names.index(name)] or {}
            try:
                return convert(entry.get(kind) or {}, section), path
            except ValueError as error:
                fault = f"in the kubeconfig {path}, {kind} {name!r} is wrong: {error}"
                raise ConfigError(fault) from None
        if not all(isinstance(each, str) for each in names):
            misnamed_in = path
    if name and misnamed_in:
        raise ConfigError(f"in the kubeconfig {misnamed_in}, a {kind}'s name is not text; quote it")
    return section(), None


def _absolute(name: str, kubeconfig: Path | None) -> str:
    """Resolves a path that is relative to its kubeconfig."""
    if not name or kubeconfig is None:
        return name
    joined = kubeconfig.absolute().parent / name
    # Go takes `a/..` out of a path without looking at `a`, which may be absent or a link.
    cleaned = os.path.normpath(joined)
    return cleaned if not Path(name).is_absolute() and os.path.lexists(cleaned) else str(joined)


def _with_absolute_paths(user: User, kubeconfig: Path | None) -> User:
    plugin = user.exec
    if plugin and os.sep in plugin.command:  # A bare command is looked up in PATH.
        plugin = replace(plugin, command=_absolute(plugin.command, kubeconfig))
    return replace(
        user,
        client_certificate=_absolute(user.client_certificate, kubeconfig),
        client_key=_absolute(user.client_key, kubeconfig),
        token_file=_absolute(user.token_file, kubeconfig),
        exec=plugin,
    )


def select_context(paths: Sequence[Path], context_name: str | None) -> SelectedContext:
    """The context named, or else the current one. The first file with a setting or entry wins."""
    documents = {path: _read(path) for path in paths}
    files = os.pathsep.join(map(str, paths))
    current = (document.get("current-context") for document in documents.values())
    name = context_name or next(filter(None, current), "")
    if not isinstance(name, str):
        raise ConfigError(f"in the kubeconfig {files}, current-context must be text")
    context, context_file = _find(documents, Context, name)
    if name and not context_file:
        raise ConfigError(f"the kubeconfig {files} has no context named {name!r}")
    cluster, cluster_file = _find(documents, Cluster, context.cluster)
    user, user_file = _find(documents, User, context.user)
    if cluster_file:
        why_no_server = f"in the kubeconfig {files}, the cluster {context.cluster!r} has no server"
    elif context_file:
        why_no_server = f"the kubeconfig {files} has no cluster named {context.cluster!r}"
    else:
        why_no_server = f"the kubeconfig {files} has no current-context"
    ca_file = _absolute(cluster.certificate_authority, cluster_file)
    cluster = replace(cluster, certificate_authority=ca_file)
    user = _with_absolute_paths(user, user_file)
    return SelectedContext(name, context, cluster, user, user_file, why_no_server)


def read_auth_provider(path: Path, user_name: str) -> dict[str, str]:
    """The config of a user's auth-provider as the file has it now, or nothing if that fails."""
    try:
        user, _ = _find({path: _read(path)}, User, user_name)
    except ConfigError:
        return {}
    return user.auth_provider.config if user.auth_provider else {}


def update_auth_provider(path: Path, user_name: str, changes: Mapping[str, str]) -> None:
    """Changes the config of a user's auth-provider. The rest of the file keeps its meaning."""
    path = path.resolve()
    document = _read(path)
    if not _find({path: document}, User, user_name)[0].auth_provider:
        return
    # Each level is copied, because an alias may share it with another user.
    users, index = list(document["users"]), _entry_names(path, document, "user").index(user_name)
    user = dict(users[index]["user"])
    provider = user["auth-provider"]
    user["auth-provider"] = {**provider, "config": {**(provider.get("config") or {}), **changes}}
    users[index] = {**users[index], "user": user}
    replace_file(path, go_yaml.dump([{**document, "users": users}]).encode())
