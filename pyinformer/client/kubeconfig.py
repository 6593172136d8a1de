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

import yaml

from pyinformer.client.errors import ConfigError

MAX_BYTES = 16 * 1024 * 1024
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SHAPES: dict[str, type] = {
    "insecure-skip-tls-verify": bool,
    "disable-compression": bool,
    "extensions": list,
    "exec": dict,
    "auth-provider": dict,
    "as-groups": list,
    "as-user-extra": dict,
}
_SHAPE_NAMES = {str: "text", bool: "true or false", list: "a list", dict: "a map"}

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


def _read(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"the kubeconfig {path} is larger than {MAX_BYTES >> 20} MiB")
        document = yaml.safe_load(content)
    except OSError as error:
        raise ConfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except RecursionError:
        raise ConfigError(f"the kubeconfig {path} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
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
        if str(entry.get("name")) == name:
            section = entry.get(kind) or {}
            if not isinstance(section, dict):
                raise ConfigError(f"in the kubeconfig {path}, {kind} {name!r} must be a map")
            return section
    return None


def _tidy(path: Path, where: str, section: Section) -> Section:
    tidy = {key: value for key, value in section.items() if value not in (None, "")}
    for key, value in tidy.items():
        shape = _SHAPES.get(key, str)
        if shape is str and type(value) is int:
            tidy[key] = str(value)
        elif not isinstance(value, shape):
            raise ConfigError(
                f"in the kubeconfig {path}, {key} of {where} must be {_SHAPE_NAMES[shape]}"
            )
    directory = path.absolute().parent
    for key in tidy.keys() & _PATH_KEYS:
        tidy[key] = str(directory / tidy[key])
    if os.sep in (command := str(tidy.get("exec", {}).get("command", ""))):
        tidy["exec"] = {**tidy["exec"], "command": str(directory / command)}
    return tidy


def select_context(paths: Sequence[Path], context: str | None) -> Selection:
    """The first file that has a setting or an entry wins."""
    documents = {path: _read(path) for path in paths}
    files = os.pathsep.join(map(str, paths))

    def find(kind: str, name: str) -> tuple[Section, Path]:
        for path, document in documents.items():
            if (section := _entry(path, document, kind, name)) is not None:
                return _tidy(path, f"{kind} {name!r}", section), path
        raise ConfigError(f"the kubeconfig {files} has no {kind} named {name!r}")

    current = (document.get("current-context") for document in documents.values())
    name = context or str(next(filter(None, current), ""))
    if not name:
        raise ConfigError(f"the kubeconfig {files} has no current-context")
    chosen, _ = find("context", name)
    cluster, _ = find("cluster", chosen.get("cluster", ""))
    if "server" not in cluster:
        raise ConfigError(f"in the kubeconfig {files}, the cluster of {name!r} has no server")
    user_name = chosen.get("user", "")
    user, user_file = find("user", user_name) if user_name else ({}, None)
    return Selection(name, chosen.get("namespace", "default"), cluster, user, user_name, user_file)


def save_auth_provider(selection: Selection) -> None:
    """Write refreshed OIDC tokens back, as kubectl does: the old refresh token may be spent."""
    assert selection.user_file is not None
    path = selection.user_file.resolve()
    document = _read(path)
    if (user := _entry(path, document, "user", selection.user_name)) is None:
        return
    user["auth-provider"] = selection.user["auth-provider"]
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as replacement:
        yaml.safe_dump(document, replacement, sort_keys=False)
    Path(replacement.name).replace(path)
