"""Rewrite pointer_fields.txt: the fields whose absence has a meaning.

OpenAPI does not say which those are; in the Go API modules they are the pointers. This needs Go,
and is run only when the types move to another Kubernetes release.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

RELEASE = "v0.34.3"
MODULES = {
    "api": "*/v*",
    "apimachinery": "pkg/apis/meta/v1",
    "apiextensions-apiserver": "pkg/apis/apiextensions/v1",
    "kube-aggregator": "pkg/apis/apiregistration/v1",
}
STRUCT = re.compile(r"^type (\w+) struct \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
MEMBER = re.compile(r'^\t(\w+)(?:\s+(\S+))?\s+`.*?json:"([^",]*)', re.MULTILINE)


def download(module: str) -> Path:
    with tempfile.TemporaryDirectory() as outside_any_module:
        command = ["go", "mod", "download", "-json", f"k8s.io/{module}@{RELEASE}"]
        return Path(json.loads(subprocess.check_output(command, cwd=outside_any_module))["Dir"])


def pointers(name: str, structs: dict[str, str]) -> Iterator[str]:
    for go_name, go_type, wire in MEMBER.findall(structs.get(name, "")):
        if not wire:  # An embedded struct, whose members are inlined.
            yield from pointers(go_type or go_name, structs)
        elif go_type.startswith("*"):
            yield wire


def main() -> None:
    lines = []
    for module, pattern in MODULES.items():
        for package in download(module).glob(pattern):
            if re.fullmatch(r"v\d+", package.name):
                source = "".join(path.read_text() for path in package.glob("types*.go"))
                structs = dict(STRUCT.findall(source))
                for name in structs:
                    if fields := sorted(pointers(name, structs)):
                        lines.append(
                            f"{package.parent.name}.{package.name}.{name} {' '.join(fields)}\n"
                        )
    header = f"# Pointer fields of k8s.io/api {RELEASE}; written by list_pointer_fields.py.\n"
    Path(__file__).with_name("pointer_fields.txt").write_text(header + "".join(sorted(lines)))


if __name__ == "__main__":
    main()
