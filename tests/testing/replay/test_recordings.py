"""Recording from the real server, and reading the file."""

import asyncio
import base64
import gzip
import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from objects import config_map, fresh_group, install_crd, pod
from pyinformer import Client, SharedInformerFactory
from pyinformer.api import Unstructured
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import ConfigMap, Event, Pod, Secret
from pyinformer.testing import RecordingError, Replay
from pyinformer.testing.replay import recording
from pyinformer.testing.replay.recording import read_recording
from pyinformer.testing.replay.redaction import without_values
from waiting import consistently, eventually

RECORD = [sys.executable, "-m", "pyinformer.cli", "record"]
VERSION_1 = Path(__file__).with_name("version-1.jsonl")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


async def test_what_is_recorded_is_replayed_without_its_secrets(plane, client, namespace, tmp_path):
    path, hidden = tmp_path / "traffic.jsonl.gz", "hunter2"
    notes = {LAST_APPLIED: json.dumps({"password": f'"{hidden}'}), "example.com/copy": hidden}
    metadata = {"name": "s", "namespace": namespace, "annotations": notes}
    await client.create(Secret(metadata=metadata, data={"password": hidden.encode()}))
    applied = {"metadata": {"annotations": {LAST_APPLIED: notes[LAST_APPLIED], "kept": "yes"}}}
    await client.create(config_map("before", namespace).merge(applied))
    options = ["-n", namespace, "-o", path, "--kubeconfig", plane.kubeconfig, "--keep-values"]
    recorder = await plane.spawn(namespace, [*RECORD, "cm,Secret", "configmaps", *options])
    await eventually(lambda: "listed 2 objects" in recorder.log.read_text(), 90)
    await client.create(config_map("during", namespace, step="1"))
    await client.replace(config_map("during", namespace, step="2"))
    await client.delete(ConfigMap, "during", namespace=namespace)
    await consistently(lambda: recorder.exit_code is None, 2)
    assert await recorder.stop(grace=30) == 0

    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    text = gzip.decompress(path.read_bytes())
    assert hidden.encode() not in text
    assert base64.b64encode(hidden.encode()) not in text
    assert b"managedFields" in text
    async with (
        Replay(path) as replay,
        Client.connect(kubeconfig=replay.kubeconfig) as replayed,
        SharedInformerFactory(replayed) as informers,
    ):
        assert (await replayed.list(Secret))[0].data == {"password": b"redacted"}
        informer = informers.informer(ConfigMap)
        async with informer.events() as changes:
            await informers.wait_for_sync()
            replay.play()
            seen = [await anext(changes) for _ in range(4)]
    assert [(change.type, change.object.name, change.object.data) for change in seen] == [
        ("ADDED", "before", {}),
        ("ADDED", "during", {"step": "1"}),
        ("MODIFIED", "during", {"step": "2"}),
        ("DELETED", "during", {"step": "2"}),
    ]
    assert seen[0].object.metadata.annotations == {LAST_APPLIED: "redacted", "kept": "yes"}


def record(kubeconfig, *arguments):
    command = [*RECORD, *arguments, "--kubeconfig", kubeconfig, "--seconds=0"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


async def test_values_are_redacted_unless_asked_for(plane, client, namespace, tmp_path):
    await install_crd(client, group := fresh_group())
    widgets, hidden, then = (
        Unstructured.of(f"{group}/v1", "Widget"),
        "hunter2",
        "2025-01-31T12:00:00Z",
    )
    notes = {"kubernetes.io/change-cause": hidden, "deployment.kubernetes.io/revision": "3"}
    metadata = {"name": "a", "namespace": namespace, "labels": {"note": "a"}, "annotations": notes}
    header = {"name": "Authorization", "value": hidden}
    container = (
        pod("a")
        .spec.containers[0]
        .replace(
            command=[hidden],
            args=[hidden, hidden],
            env=[{"name": "PASSWORD", "value": hidden}],
            liveness_probe={"exec": {"command": [hidden]}},
            readiness_probe={
                "httpGet": {"port": 80, "path": f"/?{hidden}", "httpHeaders": [header]}
            },
            resources={"limits": {"cpu": "100m"}},
        )
    )
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": then}
    for obj in [
        Pod(metadata=metadata, spec={"containers": [container]}),
        ConfigMap(metadata=metadata, data={"a": hidden}, binary_data={"b": hidden.encode()}),
        Secret(metadata=metadata, data={"a": hidden.encode()}),
        ControllerRevision(metadata=metadata, revision=1, data={"containers": [container]}),
        Event(metadata=metadata, involved_object={"namespace": namespace}, message=hidden),
        widgets(metadata=metadata, spec={"urls": [hidden], "replicas": 2, "pin": "7531"}),
    ]:
        await client.create(obj)
    status = {"status": {"conditions": [{**ready, "message": hidden}]}}
    await client.patch(widgets, "a", status, namespace=namespace, subresource="status")
    kinds, path = f"pods,cm,secrets,controllerrevisions,events,widgets.{group}", tmp_path / "out"
    done = await asyncio.to_thread(record, plane.kubeconfig, kinds, "-n", namespace, "-o", path)
    assert "wrote 6 entries" in done.stderr
    text = gzip.decompress(path.read_bytes())
    assert hidden.encode() not in text
    assert base64.b64encode(hidden.encode()) not in text

    async with Replay(path) as replay, Client.connect(kubeconfig=replay.kubeconfig) as replayed:
        [[its_pod], [config], [widget]] = [
            await replayed.list(k) for k in (Pod, ConfigMap, widgets)
        ]
    [app] = its_pod.spec.containers
    assert (app.image, app.args, app.env[0].name) == ("app:1", ("redacted",) * 2, "PASSWORD")
    assert app.resources.limits["cpu"].milli_value == 100
    assert (config.data, config.binary_data) == ({"a": "redacted"}, {"b": b"redacted"})
    assert widget.metadata.labels == {"note": "a"}
    assert widget.metadata.annotations == notes | {"kubernetes.io/change-cause": "redacted"}
    assert widget["spec"] == {"urls": ("redacted",), "replicas": 2, "pin": "0"}
    assert widget["status"]["conditions"] == ({**ready, "message": "redacted"},)


@pytest.mark.parametrize("odd", ["1e999", "[" * 600 + "]" * 600], ids=["number", "depth"])
def test_json_that_python_cannot_hold_is_left_out(odd):
    head = '"apiVersion":"a.test/v1","kind":"A","metadata":{"name":"a"}'
    obj = Unstructured.from_json(f'{{{head},"spec":["hunter2",{odd}]}}')
    redacted = without_values(obj)
    assert (Unstructured.from_json(redacted).name, b"hunter2" in redacted) == ("a", False)


@pytest.mark.parametrize("flag", ["-n", "-l"])
def test_an_empty_filter_does_not_record_everything(plane, tmp_path, flag):
    done = record(plane.kubeconfig, "pods", flag, "", "-o", tmp_path / "out")
    assert (done.returncode, "it is empty" in done.stderr) == (2, True)


def test_it_ends_by_itself_and_never_replaces_a_file(plane, tmp_path):
    path = tmp_path / "out"
    arguments = "ns", "-l", "kubernetes.io/metadata.name=default", "-o", path
    assert record(plane.kubeconfig, *arguments).returncode == 0
    again = record(plane.kubeconfig, *arguments)
    assert (again.returncode, "never replaces a file" in again.stderr) == (1, True)
    (entry,) = read_recording(path).entries
    assert (entry.type, json.loads(entry.json)["metadata"]["name"]) == ("LISTED", "default")


@pytest.mark.parametrize(
    ("user", "kind", "output", "message"),
    [
        (None, "podz", "out", "did you mean 'pod"),
        (None, "tokenreviews", "out", "no kind 'tokenreviews' that can be watched"),
        (None, "pods", "absent/out", "cannot create"),
        ("nobody", "pods", "out", 'User "nobody" cannot list'),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(plane, tmp_path, user, kind, output, message):
    kubeconfig = plane.kubeconfig_for(user) if user else plane.kubeconfig
    done = record(kubeconfig, kind, "-o", tmp_path / output)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def packed(change=lambda text: text):
    return gzip.compress(change(VERSION_1.read_bytes()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (packed()[:-20], "it is truncated"),
        (packed()[:-4], "it is truncated"),
        (packed(lambda text: text[: text.index(b'{"type":"END"')]), "it is truncated"),
        (packed()[:-8] + bytes(8), "damaged"),
        (b"", "no pyinformer recording"),
        (b"apiVersion: v1\n", "is no recording"),
        (gzip.compress(b'{"format":"other","version":1}\n'), "no pyinformer recording"),
        (gzip.compress(b"\xff" * 9 + b"[" * 99999), "no pyinformer recording"),
        (packed(lambda text: text.replace(b'"version":1', b'"version":2')), "format version 2"),
        (packed(lambda text: text.replace(b'"MODIFIED"', b'"EDITED"')), "line 4 is damaged"),
        (packed(lambda text: text.replace(b'"kind":1', b'"kind":7')), "line 7 lacks"),
        (packed(lambda text: text.replace(b'"name":"b"', b'"name":2')), "line 3 of the recording"),
        (packed() * 2, "goes on after its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_file_gets_a_clear_error(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(RecordingError, match=message):
        await Replay(tmp_path / "bad").__aenter__()


@pytest.mark.parametrize("limit", ["MAX_LINE_BYTES", "MAX_BYTES"])
def test_the_size_limits_hold(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(recording, limit, 1000)
    (tmp_path / "big").write_bytes(packed(lambda text: text.replace(b"red", b"red" * 1000)))
    with pytest.raises(RecordingError, match="line 2 passes the limit"):
        read_recording(tmp_path / "big")


def test_a_file_that_was_edited_on_windows_reads_the_same(tmp_path):
    (tmp_path / "clean").write_bytes(packed())
    edited = packed(lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n")
    (tmp_path / "edited").write_bytes(edited)
    assert read_recording(tmp_path / "edited") == read_recording(tmp_path / "clean")


def test_endless_white_space_after_the_end_is_refused(tmp_path):
    path = tmp_path / "padded.jsonl.gz"
    path.write_bytes(packed(lambda text: text + b"\n" * 1000))
    assert read_recording(path).entries
    path.write_bytes(packed(lambda text: text + b"\n" * 2_000_000))
    with pytest.raises(RecordingError, match="it goes on after its end"):
        read_recording(path)
