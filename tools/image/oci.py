"""Writing an OCI image archive, which containerd, Podman and Docker all load."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

_MEDIA_TYPE = "application/vnd.oci.image."
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def _normalised(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Root owns everything and anyone may read it, whatever the builder's user and umask."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o1777 if entry.name == "tmp" else 0o755 if entry.mode & 0o100 else 0o644
    return entry


def layer_of(root: Path) -> bytes:
    """A layer that has the contents of `root` at `/`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for path in sorted(root.iterdir()):
            tar.add(path, path.name, filter=_normalised)
    return layer.getvalue()


def layers_in(archive: Path) -> list[bytes]:
    """The layers of an archive that `write_archive` wrote."""
    with tarfile.open(archive) as tar:

        def read(name: str) -> bytes:
            file = tar.extractfile(name)
            assert file
            return file.read()

        return [read(name) for name in json.loads(read("manifest.json"))[0]["Layers"]]


def write_archive(
    target: Path, name: str, layers: Sequence[bytes], config: Mapping[str, object]
) -> None:
    """`name` is a full reference with a tag, and `config` has keys such as `Env` and `Cmd`."""
    files: dict[str, bytes] = {}

    def blob(kind: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        return {"mediaType": _MEDIA_TYPE + kind, "digest": f"sha256:{digest}", "size": len(content)}

    def path_of(descriptor: Mapping[str, object]) -> str:
        return f"blobs/{descriptor['digest']}".replace(":", "/")

    stored = [blob("layer.v1.tar", layer) for layer in layers]
    image = {
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]},
    }
    described = blob("config.v1+json", _encode(image))
    manifest = {
        "schemaVersion": 2,
        "mediaType": _MEDIA_TYPE + "manifest.v1+json",
        "config": described,
        "layers": stored,
    }
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    entry = {**blob("manifest.v1+json", _encode(manifest)), "annotations": names}
    files["oci-layout"] = _encode({"imageLayoutVersion": "1.0.0"})
    files["index.json"] = _encode({"schemaVersion": 2, "manifests": [entry]})
    # Docker before 25 reads only this file.
    files["manifest.json"] = _encode(
        [{"Config": path_of(described), "RepoTags": [name], "Layers": [*map(path_of, stored)]}]
    )

    target.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(target, "w") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def _encode(document: object) -> bytes:
    return json.dumps(document).encode()
