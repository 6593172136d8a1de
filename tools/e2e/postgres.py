"""A stand-in for the official `postgres` image: a real server, with the same user and variables."""

import shutil
from functools import cache
from pathlib import Path

from tools.e2e import images, programs
from tools.image.libraries import copy_to, needed_by

NAME = f"{images.REPOSITORY}/postgres:17"

_PROGRAMS = "initdb", "pg_dump", "pg_dumpall", "pg_isready", "postgres", "psql"
_MODULES = "dict_snowball.so", "plpgsql.so"  # initdb loads these.
_ENTRYPOINT = """
set -eu
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    printf '%s\n' "$POSTGRES_PASSWORD" >/tmp/password
    initdb --no-sync --auth=scram-sha-256 --pwfile=/tmp/password
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
fi
exec "$@"
"""


def program(name: str) -> Path:
    return programs.install().services / name


@cache
def image() -> Path:
    """The programs keep the path that they were installed to, which is compiled into them."""
    prefix = programs.install().services.parent
    config = {
        "Env": [f"PATH={prefix}/bin:/usr/local/bin:/bin"],
        "Entrypoint": ["sh", "-c", _ENTRYPOINT, "entrypoint"],
        "StopSignal": "SIGINT",
    }
    with images.building(NAME, config) as root:
        images.add_busybox(root)
        images.add_programs(root, "bash", "find")
        files = [*map(program, _PROGRAMS), *(prefix / "lib" / name for name in _MODULES)]
        for file in {*files, *needed_by(files, environment={})}:
            copy_to(root, file, file)
        unused = shutil.ignore_patterns("doc", "locale", "man", "terminfo")
        shutil.copytree(prefix / "share", root / prefix.relative_to("/") / "share", ignore=unused)
        (root / "etc").mkdir()
        (root / "etc/passwd").write_text("postgres:x:999:999::/tmp:/bin/sh\n")
    return images.archive_of(NAME)
