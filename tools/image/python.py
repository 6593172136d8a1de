"""The Python that the image has. As a program, this fetches it and prints its path."""

import sys

from pyinformer.testing.control_plane.binaries import fetch

# conda-forge builds Python with profile-guided and link-time optimisation. cp314 has the GIL.
PACKAGES = ["python 3.14.* *_cp314", "pip"]

if __name__ == "__main__":
    programs = fetch(
        "python-3.14",
        PACKAGES,
        "cannot fetch Python from conda-forge: {error}",
        lambda: print("· fetching Python 3.14 from conda-forge (once)", file=sys.stderr),
    )
    print(programs / "python3.14")
