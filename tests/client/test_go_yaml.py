"""YAML is read and written as the real kubectl reads it."""

import json
import random

import yaml

from identities import run_kubectl
from pyinformer.client import go_yaml

WORDS = ["012345678901", "y", "N", "on", "1e3", "0o17", "089", "1:30", "2024-01-01", "0x1F", "0B1"]
WORDS += ["1_000", "+_1", "1.", ".5", "._5", "1e999", "~", "Null", "=", "0x", "1.2.3", "-0", "1E+2"]


def words():
    rng = random.Random(1)
    drawn = ("".join(rng.choices("00178_.+-exXob", k=rng.randint(1, 5))) for _ in range(3000))
    return sorted({*WORDS, *drawn} - {"-", "---", "..."})


async def as_kubectl_reads(plane, path, text):
    path.write_text(text)
    arguments = "patch", "--local", "-f", path, "--type=merge", "-p={}", "-ojson"
    result = await run_kubectl(plane, plane.kubeconfig, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["spec"]


async def test_text_that_is_written_stays_text(plane, tmp_path):
    texts = [*words(), "", "<<", ".inf", "a: b", "żółć 🙂", "a\nb\n", " a ", "\x85"]
    spec = {text: text for text in texts}
    text = go_yaml.dump([{"apiVersion": "a.test/v1", "kind": "A", "spec": spec}])
    assert await as_kubectl_reads(plane, tmp_path / "a.yaml", text) == spec
    assert yaml.safe_load(text)["spec"] == go_yaml.load(text.encode())["spec"] == spec


async def test_unquoted_values_keep_their_meaning_when_read_and_written(plane, tmp_path):
    text = "apiVersion: a.test/v1\nkind: A\nspec:\n" + "".join(f"- {word}\n" for word in words())
    expected = await as_kubectl_reads(plane, tmp_path / "a.yaml", text)
    document = go_yaml.load(text.encode())
    assert go_yaml.as_go_reads(document["spec"]) == expected
    assert await as_kubectl_reads(plane, tmp_path / "a.yaml", go_yaml.dump([document])) == expected
