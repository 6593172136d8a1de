import pytest

from kcm_controllers.common.integers import parse_int


@pytest.mark.parametrize("number", [0, 7, -7, 2**63 - 1, -(2**63)])
def test_a_64_bit_number_is_read_with_any_sign_and_leading_zeros(number):
    assert {parse_int(text) for text in (f"{number}", f"{number:+}", f"{number:05000}")} == {number}


@pytest.mark.parametrize(
    "text",
    ["", "+", " 1", "1\n", "1_0", "1.0", "\u0661", f"{2**63}", pytest.param("9" * 5000, id="long")],
)
def test_anything_else_is_no_number(text):
    assert parse_int(text) is None


def test_the_range_follows_the_width():
    assert [parse_int(str(n), bits=32) for n in (2**31 - 1, 2**31)] == [2**31 - 1, None]
