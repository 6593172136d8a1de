import random
from decimal import Decimal
from fractions import Fraction

import pytest

from pyinformer.api import Quantity, resolve_percent
from pyinformer.api.core.v1 import PodTemplate
from pyinformer.api.meta.v1 import ObjectMeta


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("0.1", "100m"),
        ("1000", "1k"),
        ("1.5Gi", "1536Mi"),
        ("0.5Ki", "512"),
        ("1.1Ki", "1126400m"),
        ("12e2", "1200"),
        ("1E6", "1e6"),
        ("1E", "1E"),
        ("0.0001n", "1n"),
        ("-0.0001n", "-1n"),
        ("-.5", "-500m"),
        ("0Gi", "0"),
        ("100Ei", "9223372036854775807"),
    ],
)
def test_canonical_text(text, canonical):
    assert str(Quantity(text)) == canonical


async def test_canonical_text_is_the_servers(client, namespace):
    rng = random.Random(1)
    suffixes = ["", "n", "u", "m", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "e-2", "e4", "e-7"]
    numbers = ["1", "1000", "1024", "0.5", "1.5", "0.001", "2048", "12.3456789012", "1000000"]
    numbers += [f"{rng.uniform(0, 5000):.{rng.randrange(5)}f}" for _ in range(20)]
    # The server echoes some spellings as they came; trailing zeros make it write its own.
    texts = [f"{Decimal(n):.15f}{suffix}" for n in numbers for suffix in suffixes]
    metadata = ObjectMeta(name="q", namespace=namespace)
    template = {
        "spec": {
            "containers": [{"name": "c", "image": "i"}],
            "volumes": [
                {"name": f"v{i}", "emptyDir": {"sizeLimit": text}} for i, text in enumerate(texts)
            ],
        }
    }
    sent = PodTemplate.from_dict({"metadata": metadata, "template": template})
    volumes = (await client.create(sent, dry_run=True)).to_dict()["template"]["spec"]["volumes"]
    servers = [volume["emptyDir"]["sizeLimit"] for volume in volumes]
    assert [str(Quantity(text)) for text in texts] == servers


def test_arithmetic_is_exact():
    assert sum([Quantity("0.1")] * 3, Quantity()) == Quantity("300m")
    assert str(Quantity() + Quantity("1Gi") - Quantity("512Mi")) == "512Mi"
    assert str(Quantity("1E") + Quantity("1n")) == "1000000000000000000000000001n"
    assert 3 * Quantity("100m") == -Quantity("-0.3") == Quantity("600m") * Fraction(1, 2)
    assert (Quantity("1001m").value, Quantity("-1001m").value) == (2, -2)
    assert Quantity("1500u").milli_value == 2


def test_comparison_is_by_amount():
    assert Quantity("1G") < Quantity("1Gi") <= Quantity(2**30)
    assert len({Quantity("1"), Quantity("1000m"), Quantity("1e0")}) == 1
    assert not Quantity("0Mi")


@pytest.mark.parametrize(
    "text", ["", "1 Gi", "1GB", "1ki", "Gi", "1e", "٣", "1e99999999", "1" * 999]
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match=r"quantity|exponent"):
        Quantity(text)


@pytest.mark.parametrize(
    ("value", "total", "up", "down"), [(3, 10, 3, 3), ("25%", 10, 3, 2), ("0%", 9, 0, 0)]
)
def test_counts_and_percentages(value, total, up, down):
    assert resolve_percent(value, total, round_up=True) == up
    assert resolve_percent(value, total, round_up=False) == down


def test_a_number_as_text_is_no_percentage():
    with pytest.raises(ValueError, match="neither an integer nor a percentage"):
        resolve_percent("3", 10, round_up=True)
