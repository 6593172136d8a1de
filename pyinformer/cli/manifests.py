"""`pyinformer manifests`."""

import argparse
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli import target
from pyinformer.cli.arguments import StoreOnce, add_sharding_arguments, sharding_from
from pyinformer.cli.generated_files import ConflictError, write
from pyinformer.client import go_yaml
from pyinformer.runtime.manager.manager import manager_spec
from pyinformer.runtime.manifests import manifests
from pyinformer.runtime.manifests.documents import documents_of, placeholder
from pyinformer.runtime.manifests.helm import chart
from pyinformer.runtime.manifests.installation import Installation, default_namespace
from pyinformer.runtime.manifests.kustomize import kustomization
from pyinformer.runtime.manifests.rbac import guessed_plurals

_MAX_BUNDLE_BYTES = 1024 * 1024
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def _certificates_in(path: str) -> bytes:
    """Returns only the certificates, so that a key in the same file is not published."""
    try:
        with Path(path).open("rb") as file:
            contents = file.read(_MAX_BUNDLE_BYTES + 1)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
    if len(contents) > _MAX_BUNDLE_BYTES:
        raise argparse.ArgumentTypeError(f"{path} is larger than 1 MiB")
    if not (found := _CERTIFICATE.findall(contents)):
        raise argparse.ArgumentTypeError(f"{path} holds no PEM certificate")
    return b"\n".join([*found, b""])


def add_to(commands: Any) -> None:
    summary = "print the CRDs, RBAC, Deployment and webhook configurations of a manager"
    parser = commands.add_parser("manifests", help=summary, description=summary, allow_abbrev=False)
    target.add_arguments(parser)
    parser.add_argument(
        "-n",
        "--namespace",
        action=StoreOnce,
        type=target.namespace_name,
        metavar="NAME",
        help="an existing namespace to run in (default: a new one, <manager>-system)",
    )
    parser.add_argument("--image", help="default: <manager>:latest")
    parser.add_argument(
        "--ca-bundle",
        action=StoreOnce,
        type=_certificates_in,
        metavar="FILE",
        help="the CA of your own webhook certificate (default: ask cert-manager for one)",
    )
    add_sharding_arguments(parser)
    parser.add_argument(
        "--replicas", type=int, metavar="N", help="default: 1, or 2 with webhooks or shards"
    )
    parser.add_argument("--crds-only", action="store_true", help="print nothing but the CRDs")
    parser.add_argument("--format", choices=["yaml", "helm", "kustomize"], default="yaml")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIRECTORY",
        help="where to write the chart or the kustomization; files that you changed are spared",
    )
    parser.set_defaults(run=partial(_run, parser))


def _check_flags(parser: argparse.ArgumentParser, given: argparse.Namespace) -> None:
    if given.replicas is not None and not 0 <= given.replicas < 2**31:
        parser.error("--replicas is not a number of pods")
    if given.format == "yaml":
        if given.output:
            parser.error("--output is for --format helm or kustomize")
    elif not given.output:
        parser.error(f"--format {given.format} needs --output DIRECTORY")
    elif given.crds_only:
        parser.error("--crds-only is for --format yaml")
    elif given.format == "helm" and given.namespace:
        parser.error("a chart installs into its release's namespace, so give -n to helm")


def _say(message: str) -> None:
    print(f"pyinformer manifests: {message}", file=sys.stderr)


def _run(parser: argparse.ArgumentParser, given: argparse.Namespace) -> int:
    _check_flags(parser, given)
    sharding = sharding_from(parser, given)
    # What the module prints as it loads must not end up in the YAML.
    with redirect_stdout(sys.stderr):
        manager, module, attribute = target.load(given)
    spec = manager_spec(manager)
    namespace = given.namespace if given.format == "yaml" else placeholder()
    objects = manifests(
        spec,
        f"{module}:{attribute}",
        namespace=namespace,
        image=given.image,
        ca_bundle=given.ca_bundle,
        sharding=sharding,
        replicas=given.replicas,
    )
    if given.crds_only:
        objects = [each for each in objects if isinstance(each, CustomResourceDefinition)]
    else:
        for kind in sorted(guessed_plurals(spec), key=str):
            _say(
                f"warning: guessed the plural {kind.plural!r} for {kind}; "
                "check it with `kubectl api-resources`, and state it with plural="
            )
    if given.format == "yaml":
        sys.stdout.write(go_yaml.dump(documents_of(objects)))
        return 0
    return _write_directory(given, objects, Installation(spec.dns_name, namespace))


def _write_directory(
    given: argparse.Namespace, objects: list[Resource], where: Installation
) -> int:
    if given.format == "helm":
        files = chart(objects, where)
    else:
        namespace = given.namespace or default_namespace(where.name)
        files = kustomization(objects, where, namespace, create_namespace=not given.namespace)
    try:
        kept = write(given.output, files, f"pyinformer manifests --format {given.format}")
    except ConflictError as error:
        _say(str(error))
        return 1
    except OSError as error:
        _say(f"cannot write {error.filename or given.output}: {error.strerror}")
        return 1
    for path in kept:
        _say(f"kept your {path}, whose settings outweigh the flags; delete it to get a new one")
    print(f"Wrote {given.output}.")
    return 0
