"""Builds the manual as a searchable site in dist/site, and fails on a broken link.

The pages keep their places relative to the repository's root, so one link works in both.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import griffe
import yaml

ROOT = Path(__file__).parents[1]
_WORK = ROOT / "dist"
_LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)")


class WithoutInternals(griffe.Extension):
    """Leaves out the members that only the package's own layers use."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        for name, member in list(cls.members.items()):
            text = "" if member.is_alias or member.docstring is None else member.docstring.value
            if text.startswith("Internal"):
                cls.del_member(name)


def linked_from(page: Path, text: str) -> list[Path]:
    return [(page.parent / target).resolve() for target in _LINK.findall(text)]


def reachable(readme: Path) -> set[Path]:
    """Returns the README with every file that its links lead to, directly or through pages."""
    found, waiting = set(), [readme]
    while waiting:
        if (file := waiting.pop()) not in found and file.is_file():
            found.add(file)
            if file.suffix == ".md":
                waiting += linked_from(file, file.read_text())
    return found


def navigation(readme: Path) -> list[Any]:
    """Follows the README's list of pages. A folder named after a page is listed below that page."""
    contents = readme.read_text().partition("\n## Documentation\n")[2]
    _, *parts = re.split(r"(?m)^### (.+)$", contents)
    sections: list[Any] = [{"Home": readme.name}]
    for title, text in zip(parts[::2], parts[1::2], strict=True):
        pages = [
            str(each.relative_to(readme.parent))
            for page in linked_from(readme, text)
            for each in (page, *sorted(page.with_suffix("").glob("*.md")))
            if each.suffix == ".md"
        ]
        sections.append({title: pages})
    return sections


def main() -> int:
    source, readme = _WORK / "site-source", ROOT / "README.md"
    shutil.rmtree(source, ignore_errors=True)
    for file in reachable(readme):
        (copy := source / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    settings = yaml.safe_load((ROOT / "tools/manual.yaml").read_text())
    settings |= {"docs_dir": source.name, "site_dir": "site", "nav": navigation(readme)}
    (config := _WORK / "site.yaml").write_text(yaml.safe_dump(settings))
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict", f"-f{config}"]
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main())
