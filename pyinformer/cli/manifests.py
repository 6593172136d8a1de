"""`pyinformer manifests`."""

import argparse
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pyinformer.api import Resource
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.cli import target
from pyinformer.cli.arguments import (
    add_sharding_arguments,
    namespace_name,
    not_empty,
    path,
    sharding_from,
)
from pyinformer.cli.generated_files import ConflictError, text_if_changed, write
from pyinformer.client import go_yaml
from pyinformer.runtime.manifests import manifests, monitoring
from pyinformer.runtime.manifests.documents import (
    Document,
    File,
    documents_of,
    holds_objects,
    needs_server_side_apply,
    placeholder,
)
from pyinformer.runtime.manifests.helm import chart
from pyinformer.runtime.manifests.installation import Installation, default_namespace
from pyinformer.runtime.manifests.kustomize import SETUP, TOP, kustomization
from pyinformer.runtime.manifests.rbac import guessed_plurals

_MAX_BUNDLE_BYTES = 1024 * 1024
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def _certificates_in(name: str) -> bytes:
    """Returns only the certificates, so that a key in the same file is not published."""
    try:
        with path(name).open("rb") as file:
            contents = file.read(_MAX_BUNDLE_BYTES + 1)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {name}: {error.strerror}") from None
    if len(contents) > _MAX_BUNDLE_BYTES:
        raise argparse.ArgumentTypeError(f"{name} is larger than 1 MiB")
    if not (found := _CERTIFICATE.findall(contents)):
        raise argparse.ArgumentTypeError(f"{name} holds no PEM certificate")
    return b"\n".join([*found, b""])


def add_to(commands: Any) -> None:
    summary = "print the CRDs, RBAC, Deployment and webhook configurations of a manager"
    parser = commands.add_parser("manifests", help=summary, description=summary, allow_abbrev=False)
    target.add_arguments(parser)
    parser.add_argument(
        "-n",
        "--namespace",
        type=namespace_name,
        metavar="NAME",
        help="an existing namespace to run in (default: a new one, <manager>-system)",
    )
    parser.add_argument("--image", type=not_empty, help="default: <manager>:latest")
    parser.add_argument(
        "--ca-bundle",
        type=_certificates_in,
        metavar="FILE",
        help="the CA of your own webhook certificate (default: ask cert-manager for one)",
    )
    add_sharding_arguments(parser)
    parser.add_argument(
        "--replicas", type=int, metavar="N", help="default: 1, or 2 with webhooks or shards"
    )
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--crds-only", action="store_true", help="print nothing but the CRDs")
    part.add_argument(
        "--operator-only",
        action="store_true",
        help="print neither the CRDs nor the Namespace, so that `kubectl delete -f -` spares them",
    )
    parser.add_argument(
        "--monitoring",
        action="store_true",
        help="also print a ServiceMonitor, alerts and a Grafana dashboard",
    )
    parser.add_argument("--format", choices=["yaml", "helm", "kustomize"], default="yaml")
    parser.add_argument(
        "-o",
        "--output",
        type=path,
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
    elif given.crds_only or given.operator_only:
        parser.error(f"--{'crds' if given.crds_only else 'operator'}-only is for --format yaml")
    elif given.monitoring:
        parser.error("--monitoring is for --format yaml; the other formats always offer it")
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
    spec = manager.spec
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
    where = Installation(spec.dns_name, namespace or default_namespace(spec.dns_name), sharding)
    optional = monitoring(spec, where)
    if given.monitoring:
        objects += chain(*optional.values())
    if given.crds_only:
        objects = [each for each in objects if isinstance(each, CustomResourceDefinition)]
    else:
        for kind in sorted(guessed_plurals(spec), key=str):
            _say(
                f"warning: guessed the plural {kind.plural!r} for {kind}; "
                "check it with `kubectl api-resources`, and state it with plural="
            )
    if given.format == "yaml":
        _print(
            [
                each
                for each in documents_of(objects)
                if not (given.operator_only and holds_objects(each))
            ]
        )
        return 0
    write_directory = _write_chart if given.format == "helm" else _write_kustomization
    try:
        write_directory(given, objects, optional, where)
    except ConflictError as error:
        _say(str(error))
        return 1
    except OSError as error:
        _say(f"cannot write {error.filename or given.output}: {error.strerror}")
        return 1
    return 0


def _too_large(documents: list[Document]) -> str | None:
    """Says what to do if a plain `kubectl apply` would fail."""
    names = [each["metadata"]["name"] for each in documents if needs_server_side_apply(each)]
    advice = "too large for a plain `kubectl apply`; use `kubectl apply --server-side`"
    return f"{', '.join(names)}: {advice}" if names else None


def _print(documents: list[Document]) -> None:
    if advice := _too_large(documents):
        _say(advice)
        print(f"# {advice}")
    sys.stdout.write(go_yaml.dump(documents))


def _command(given: argparse.Namespace) -> str:
    """The checksums of existing files hold these words."""
    return f"pyinformer manifests --format {given.format}"


def _write(given: argparse.Namespace, files: Iterable[File]) -> None:
    for file in write(given.output, files, _command(given)):
        _say(f"kept your {file}, whose settings outweigh the flags; delete it to get a new one")
    print(f"Wrote {given.output}.")


def _other_values(directory: Path) -> set[str]:
    """The top-level values that a chart's templates or its subcharts take."""
    files = filter(Path.is_file, (directory / "templates").rglob("*"))
    names = {
        name
        for file in files
        for name in re.findall(r"\.Values\.(?!AsMap\b)(\w+)", file.read_text(errors="replace"))
    }
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError, AttributeError):
        about: Any = go_yaml.load((directory / "Chart.yaml").read_bytes())
        names |= {str(each.get("alias", each.get("name"))) for each in about.get("dependencies")}
    return names


def _write_chart(
    given: argparse.Namespace,
    objects: list[Resource],
    optional: dict[str, list[Resource]],
    where: Installation,
) -> None:
    """Helm keeps no copy in an annotation, so it installs a CRD of any size that a server takes."""
    _write(given, chart(objects, optional, where, _other_values(given.output)))


def _changed_top(given: argparse.Namespace) -> Document | None:
    if (text := text_if_changed(given.output, TOP, _command(given))) is None:
        return None
    try:
        top = go_yaml.load(text.encode())
        if not isinstance(top, dict) or not isinstance(top.get("resources") or [], list):
            raise ValueError("is not a kustomization")
    except ValueError as error:
        raise ConflictError(f"wrote nothing, since {given.output / TOP} {error}") from None
    return top


def _write_kustomization(
    given: argparse.Namespace,
    objects: list[Resource],
    optional: dict[str, list[Resource]],
    where: Installation,
) -> None:
    directory: Path = given.output
    namespace = given.namespace or default_namespace(where.name)
    files = kustomization(
        objects,
        optional,
        where,
        namespace,
        create_namespace=not given.namespace,
        changed_top=_changed_top(given),
    )
    is_being_split = (directory / "generated/objects").is_dir() and not (directory / SETUP).exists()
    _write(given, files)
    if is_being_split:
        _say(
            f"the CRDs and the Namespace have moved to {directory / SETUP}. If something prunes "
            f"what leaves {directory}, as Flux and Argo CD can, first have it spare them: "
            "deleting them deletes your users' objects"
        )
    documents = documents_of(objects)
    if advice := _too_large(documents):
        _say(advice)
    needs_setup = not given.namespace or any(map(holds_objects, documents))
    print("Install it with:")
    for each in [directory / SETUP, directory] if needs_setup else [directory]:
        print(f"  kubectl apply {'--server-side ' if advice else ''}-k {shlex.quote(str(each))}")
