"""Taking chance and the clock out of a namespace's objects, and showing what still differs."""

import difflib
import hashlib
import json
import re
from collections import defaultdict

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")


def digest(content):
    """Stands in for a hash, so that only hashes of the same content compare equal."""
    text = json.dumps(content, sort_keys=True)
    return f"<hash {hashlib.sha256(text.encode()).hexdigest()[:6]}>"


def title(obj):
    return f"{obj['kind']} {obj['metadata']['name']}"


class Normaliser:
    """Of one namespace, in wire form. It remembers, since references outlive what they name."""

    def __init__(self, areas):
        self._areas = areas
        self._aliases = {}
        self._titles = {}
        self._earlier = set()

    def begin_step(self):
        """UIDs that appear from now on read as new, so that a needless replacement shows."""
        self._earlier = set(self._titles)

    def __call__(self, objects):
        for obj in objects:
            self._learn(obj)
        uids = {
            uid: f"<{'' if uid in self._earlier else 'new '}uid of {name}>"
            for uid, name in self._titles.items()
        }
        aliases = self._aliases | uids
        known = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True))) or "(?!)"
        pattern = re.compile(rf"(?<![\w.])(?:{known})(?!\w)")

        def renamed(text):
            # An alias may itself hold a generated name, and that a hash.
            return pattern.sub(lambda found: renamed(aliases[found[0]]), text)

        def walk(value):
            if isinstance(value, dict):
                version = {"resourceVersion": "<version>"} if "resourceVersion" in value else {}
                return {key: walk(each) for key, each in value.items()} | version
            if isinstance(value, list):
                return [walk(each) for each in value]
            if isinstance(value, str):
                return "<time>" if _TIME.fullmatch(value) else renamed(value)
            return value

        tolerances = [t for area in self._areas for t in area.tolerances]
        return [_tolerating(walk(obj), tolerances) for obj in objects]

    def _learn(self, obj):
        metadata = obj["metadata"]
        self._titles[metadata["uid"]] = title(obj)
        stem = metadata.get("generateName")
        if stem and re.fullmatch(re.escape(stem) + r"\w{5}", metadata["name"]):
            self._aliases[metadata["name"]] = f"{stem}<random>"
        for area in self._areas:
            self._aliases |= area.generated(obj)


def _tolerating(obj, tolerances):
    for tolerance in tolerances:
        if tolerance.kind.resource_type.kind == obj["kind"]:
            tolerance.erase(obj)
    return obj


def canonical(obj):
    return json.dumps(obj, sort_keys=True)


def _lines(value, path):
    if isinstance(value, dict) and value:
        return [line for key in sorted(value) for line in _lines(value[key], f"{path}.{key}")]
    if isinstance(value, list) and value:
        return [line for at, each in enumerate(value) for line in _lines(each, f"{path}[{at}]")]
    return [f"{path}: {json.dumps(value, ensure_ascii=False)}"]


def differences(go, kcm):
    """Lines, of which `-` is the Go binary's and `+` is kcm's. Objects may share a name."""
    groups = defaultdict(lambda: ([], []))
    for side, objects in enumerate([go, kcm]):
        for obj in sorted(objects, key=canonical):
            groups[title(obj)][side].append(obj)
    found = []
    for name, (left, right) in sorted(groups.items()):
        if len(left) != len(right):
            found.append(f"{name}: {len(left)} with the Go binary, {len(right)} with kcm")
            continue
        for obj in list(left):
            if obj in right:
                left.remove(obj)
                right.remove(obj)
        for one, other in zip(left, right, strict=True):
            changes = difflib.unified_diff(_lines(one, ""), _lines(other, ""), n=0)
            found += [name, *(f"  {c[0]} {c[1:]}" for c in changes if c[1] == ".")]
    return found
