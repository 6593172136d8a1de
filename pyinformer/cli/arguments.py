"""Handling of flags that several commands share."""

import argparse
from pathlib import Path

from pyinformer.runtime import Sharding
from pyinformer.runtime.checks import checked_namespace


def not_empty(text: str) -> str:
    """An empty value most likely comes from a variable that is not set."""
    if not text:
        raise argparse.ArgumentTypeError("is empty; for the default, leave the flag out")
    return text


def namespace_name(text: str) -> str:
    try:
        return checked_namespace(not_empty(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def path(text: str) -> Path:
    return Path(not_empty(text))


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", type=path, metavar="FILE")
    parser.add_argument("--context", type=not_empty, metavar="NAME")


def add_sharding_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shards", type=int, metavar="N", help="spread the keys over the replicas, in N shards"
    )
    parser.add_argument(
        "--shard-by",
        choices=["namespace", "name"],
        help="what decides a key's shard (default: namespace)",
    )


def sharding_from(
    parser: argparse.ArgumentParser, given: argparse.Namespace, namespace: str | None = None
) -> Sharding | None:
    if given.shards is None:
        if given.shard_by:
            parser.error("--shard-by needs --shards")
        return None
    try:
        return Sharding(given.shards, by=given.shard_by or "namespace", namespace=namespace)
    except ValueError as error:
        parser.error(str(error))
