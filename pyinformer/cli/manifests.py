"""`pyinformer manifests`."""

import argparse
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli import target
from pyinformer.cli.arguments import StoreOnce
from pyinformer.client import go_yaml
from pyinformer.runtime.manager.manager import manager_spec
from pyinformer.runtime.manifests import manifests
from pyinformer.runtime.manifests.rbac import guessed_plurals

_MAX_BUNDLE_BYTES = 1024 * 1024
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def _certificates_in(path: str) -> bytes:
    """Only the certificates, so that a key in the same file is not published."""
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
    parser.add_argument("--crds-only", action="store_true", help="print nothing but the CRDs")
    parser.set_defaults(run=_run)


def _run(given: argparse.Namespace) -> int:
    # What the module prints as it loads must not end up in the YAML.
    with redirect_stdout(sys.stderr):
        manager, module, attribute = target.load(given)
    objects = manifests(
        manager_spec(manager),
        f"{module}:{attribute}",
        namespace=given.namespace,
        image=given.image,
        ca_bundle=given.ca_bundle,
    )
    if given.crds_only:
        objects = [each for each in objects if isinstance(each, CustomResourceDefinition)]
    else:
        for kind in sorted(guessed_plurals(manager_spec(manager)), key=str):
            print(
                f"pyinformer manifests: warning: guessed the plural {kind.plural!r} for {kind}; "
                "check it with `kubectl api-resources`, and state it with plural=",
                file=sys.stderr,
            )
    documents = [{"apiVersion": obj.resource_type.api_version, **obj.to_dict()} for obj in objects]
    sys.stdout.write(go_yaml.dump(documents))
    return 0
