"""`pyinformer explain`."""

import argparse
from collections.abc import Iterator
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from pyinformer.cli.arguments import namespace_name
from pyinformer.cli.log_formats import one_line
from pyinformer.cli.process import run_command
from pyinformer.runtime.observe.explain import ROUTE, Explained
from pyinformer.runtime.serving import TRACE_PORT, split_address
from pyinformer.runtime.settings import HOME


class _Failed(Exception):
    pass


def _object(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("/")
    if not kind or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form deployment/web")
    return kind, name


def _url(address: str) -> URL:
    try:
        host, port = split_address(address)
        return URL.build(scheme="http", host=host or "127.0.0.1", port=port, path=ROUTE)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_to(commands: Any) -> None:
    summary = "show a running manager's latest reconciles that concern an object"
    parser = commands.add_parser("explain", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("object", type=_object, metavar="KIND/NAME", help="such as deployment/web")
    parser.add_argument(
        "-n", "--namespace", type=namespace_name, metavar="NAME", help="default: any"
    )
    parser.add_argument("--cluster", default=HOME, metavar="NAME", help="default: %(default)s")
    parser.add_argument(
        "--address",
        type=_url,
        default=f"127.0.0.1:{TRACE_PORT}",
        metavar="HOST:PORT",
        help="the manager's --trace-address (default: %(default)s)",
    )
    parser.set_defaults(run=_run)


async def _fetch(url: URL) -> list[Explained]:
    where = url.host_port_subcomponent
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=40)) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if not response.ok:
                raise _Failed(one_line((await response.text(errors="replace"))[:500]))
            return msgspec.json.decode(await response.read(), type=list[Explained])
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
        raise _Failed(
            f"no manager's trace answers on {where}; for one in a cluster, first run "
            f"kubectl port-forward pod/<leader> {TRACE_PORT}"
        ) from None


def span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _lines(entry: Explained) -> Iterator[str]:
    at = entry.at.isoformat(" ", "milliseconds")
    where = "" if entry.cluster == HOME else f" in {entry.cluster}"
    yield f"{at}  {entry.kind} {entry.key}{where}, by the controller {entry.controller}"
    yield from (f"  trigger  {trigger}" for trigger in entry.triggers)
    yield f"  time     waited {span(entry.waited_seconds)}, ran {span(entry.ran_seconds)}"
    yield from (f"  write    {write}" for write in entry.writes)
    yield f"  result   {entry.result}"
    if entry.looping:
        yield "  warning  it keeps triggering itself with its own writes"


def _run(given: argparse.Namespace) -> int:
    kind, name = given.object

    async def main() -> None:
        query = {"kind": kind, "name": name, "namespace": given.namespace or ""}
        query["cluster"] = given.cluster
        if not (entries := await _fetch(given.address.with_query(query))):
            raise _Failed(
                f"no recent reconcile concerns {one_line(f'{kind}/{name}')}; "
                "if there are several copies of the manager, ask the leader"
            )
        print("\n\n".join("\n".join(map(one_line, _lines(entry))) for entry in entries))

    return run_command("pyinformer explain", main, (_Failed,))
