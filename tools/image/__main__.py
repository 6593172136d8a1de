"""Builds kcm's image, as an OCI archive or as a directory."""

import argparse
import sys
from pathlib import Path

from pyinformer.testing import ControlPlaneError
from tools.image import oci, recipe
from tools.image.scratch import scratch_beside

_MAX_SIZE = 150_000_000


def _write_archive(archive: Path) -> None:
    with scratch_beside(archive) as scratch:
        layer = oci.layer_of(recipe.build(scratch))
        size = f"{len(layer) / 1e6:.0f} MB unpacked"
        if len(layer) > _MAX_SIZE:
            raise recipe.BuildError(f"it is {size}, over the limit of {_MAX_SIZE / 1e6:.0f} MB")
        oci.write_archive(scratch / "image.tar", recipe.NAME, [layer], recipe.CONFIG)
        (scratch / "image.tar").replace(archive)
    print(f"{archive} holds {recipe.NAME}, {size}")


def _write_directory(root: Path) -> None:
    if root.exists():
        raise recipe.BuildError(f"{root} exists already")
    with scratch_beside(root) as scratch:
        recipe.build(scratch).rename(root)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.image", description=__doc__)
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("--archive", type=Path, metavar="FILE", help="write an OCI archive")
    output.add_argument("--root", type=Path, metavar="DIRECTORY", help="write a new directory")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("the image is built on Linux; elsewhere, use deploy/Dockerfile")
    try:
        if arguments.archive:
            _write_archive(arguments.archive)
        else:
            _write_directory(arguments.root)
    except (recipe.BuildError, ControlPlaneError, OSError) as error:
        sys.exit(f"cannot build the image: {error}")


if __name__ == "__main__":
    main()
