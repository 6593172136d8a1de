"""Choosing one context out of kubeconfig files, by kubectl's rules.

kubernetes_asyncio turns the result into credentials. Its own merging is not used: it prefers the
last current-context to the first, fails on empty files and nulls, and quotes tokens in errors.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from pyinformer.client.auth.settings import SECTIONS
from pyinformer.client.errors import ConfigError

MAX_BYTES = 16 * 1024 * 1024
_MAX_VALUES = 500_000
_MAX_DEPTH = 100
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Section = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    """One context's sections, with absolute paths and without empty members."""

    name: str
    namespace: str
    cluster: Section = field(repr=False)
    user: Section = field(repr=False)
    user_name: str
    user_file: Path | None


# libyaml is the ancestor of kubectl's parser, and like it reads JSON that is indented with tabs.
_Loader: Any = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
# To kubectl, a date is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


def _check_size(path: Path, content: bytes) -> None:
    """Count values as if aliases were written out, before anything is built from them."""
    count = 0
    unclosed: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = _MAX_VALUES  # An alias inside its own anchor has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) // 100
            count += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 0)
        count += 1
        if len(unclosed) > _MAX_DEPTH:
            raise ConfigError(f"the kubeconfig {path} is nested too deeply")
        if count > _MAX_VALUES:
            raise ConfigError(f"the kubeconfig {path} expands to more than {_MAX_VALUES} values")


def _read(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"the kubeconfig {path} is larger than {MAX_BYTES >> 20} MiB")
        _check_size(path, content)
        document = next(yaml.load_all(content, _Loader), None)
    except OSError as error:
        raise ConfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(f"the kubeconfig {path} is not valid YAML{where}") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} is not a kubeconfig: it holds no map of settings")
    return document or {}


def _entry(path: Path, document: Section, kind: str, name: str) -> Section | None:
    entries = document.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ConfigError(f"in the kubeconfig {path}, {kind}s must be a list of named entries")
    for entry in entries:
        if entry.get("name") == name:
            section = entry.get(kind) or {}
            if not isinstance(section, dict):
                raise ConfigError(f"in the kubeconfig {path}, {kind} {name!r} must be a map")
            return section
    return None


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(member) for key, member in value.items() if member is not None}


def _tidy(path: Path, kind: str, name: str, section: Section) -> Section:
    given = {key: value for key, value in _without_nulls(section).items() if value != ""}
    try:
        tidy: Section = msgspec.convert(given, SECTIONS[kind])
    except msgspec.ValidationError as error:
        raise ConfigError(f"in the kubeconfig {path}, {kind} {name!r} is wrong: {error}") from None
    directory = path.absolute().parent
    for key in tidy.keys() & _PATH_KEYS:
        tidy[key] = str(directory / tidy[key])
    if os.sep in (command := tidy.get("exec", {}).get("command", "")):
        tidy["exec"] = {**tidy["exec"], "command": str(directory / command)}
    return tidy


def select_context(paths: Sequence[Path], context: str | None) -> Selection:
    """The first file that has a setting or an entry wins."""
    documents = {path: _read(path) for path in paths}
    files = os.pathsep.join(map(str, paths))

    def find(kind: str, name: str) -> tuple[Section, Path]:
        for path, document in documents.items():
            if (section := _entry(path, document, kind, name)) is not None:
                return _tidy(path, kind, name, section), path
        raise ConfigError(f"the kubeconfig {files} has no {kind} named {name!r}")

    current = (document.get("current-context") for document in documents.values())
    name = context or next(filter(None, current), "")
    if not isinstance(name, str):
        raise ConfigError(f"in the kubeconfig {files}, current-context must be text")
    if not name:
        raise ConfigError(f"the kubeconfig {files} has no current-context")
    chosen, _ = find("context", name)
    cluster, _ = find("cluster", chosen.get("cluster", ""))
    if "server" not in cluster:
        raise ConfigError(f"in the kubeconfig {files}, the cluster of {name!r} has no server")
    has_ca = cluster.keys() & {"certificate-authority", "certificate-authority-data"}
    if has_ca and cluster.get("insecure-skip-tls-verify"):
        raise ConfigError(
            f"in the kubeconfig {files}, the cluster of {name!r} has both a certificate authority "
            "and insecure-skip-tls-verify; remove one"
        )
    user_name = chosen.get("user", "")
    user, user_file = find("user", user_name) if user_name else ({}, None)
    return Selection(name, chosen.get("namespace", "default"), cluster, user, user_name, user_file)


def read_auth_provider(selection: Selection) -> Section:
    """The settings of the user's auth-provider as the file has them now, if it can be read."""
    path, name = selection.user_file, selection.user_name
    assert path is not None
    try:
        user = _tidy(path, "user", name, _entry(path, _read(path), "user", name) or {})
    except ConfigError:
        return {}
    return dict(user.get("auth-provider", {}).get("config", {}))


def save_auth_provider(selection: Selection, config: Section) -> None:
    """Write refreshed OIDC tokens back, as kubectl does: the old refresh token may be spent."""
    assert selection.user_file is not None
    path = selection.user_file.resolve()
    document = _read(path)
    if (user := _entry(path, document, "user", selection.user_name)) is not None:
        user["auth-provider"] = {**selection.user["auth-provider"], "config": config}
        replace_file(path, yaml.safe_dump(document, sort_keys=False))


def replace_file(path: Path, content: str) -> None:
    """In one step, and readable only by its owner."""
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        draft = Path(directory, path.name)
        draft.touch(mode=0o600)
        draft.write_text(content)
        draft.replace(path)
