"""/flagz and /statusz, which show the flags and the process as text or, if asked, as JSON."""

import platform
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from aiohttp import web

from kcm.group import Group
from kcm.metrics.page import GIT_VERSION
from kcm.settings import GO_NAME

_CAVEAT = "Warning: This page is for people. Programs should ask for JSON."


def _as_flag(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _reply(
    request: web.Request, kind: str, lines: Mapping[str, object], fields: Mapping[str, object]
) -> web.Response:
    accepted = request.headers.get("Accept", "")
    asked = re.search(r"\bv=(v1beta1|v1alpha1)\b", accepted)
    if asked and "application/json" in accepted and f"as={kind}" in accepted:
        head = {"kind": kind, "apiVersion": f"config.k8s.io/{asked[1]}"}
        return web.json_response({**head, "metadata": {"name": GO_NAME}, **fields})
    rows = "".join(f"{name}: {value}\n" for name, value in lines.items())
    return web.Response(text=f"{GO_NAME} {kind.lower()}\n{_CAVEAT}\n\n{rows}")


def routes(group: Group, flags: Mapping[str, object], paths: Sequence[str]) -> list[web.RouteDef]:
    """Each page answers 404 while its gate is off, or the server's release is not known yet."""
    started = datetime.now(UTC).replace(microsecond=0)

    async def flagz(request: web.Request) -> web.Response:
        if not (group.features and group.features["ComponentFlagz"]):
            raise web.HTTPNotFound
        shown = {name: _as_flag(value) for name, value in flags.items()}
        return _reply(request, "Flagz", shown, {"flags": shown})

    async def statusz(request: web.Request) -> web.Response:
        if not (group.features and group.features["ComponentStatusz"]):
            raise web.HTTPNotFound
        seconds = int((datetime.now(UTC) - started).total_seconds())
        fields = {
            "startTime": f"{started:%Y-%m-%dT%H:%M:%SZ}",
            "uptimeSeconds": seconds,
            "goVersion": "",
            "binaryVersion": GIT_VERSION.format(group.features.release).removeprefix("v"),
            "emulationVersion": f"1.{group.features.release}",
            "paths": sorted(paths),
        }
        lines = {
            "Started": fields["startTime"],
            "Up": f"{seconds // 3600} hr {seconds // 60 % 60:02} min {seconds % 60:02} sec",
            "Python version": platform.python_version(),
            "Binary version": fields["binaryVersion"],
            "Emulation version": fields["emulationVersion"],
            "Paths": " ".join(sorted(paths)),
        }
        return _reply(request, "Statusz", lines, fields)

    return [web.get("/flagz", flagz), web.get("/statusz", statusz)]
