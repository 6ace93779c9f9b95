from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endstop import Agent, ToolError
from endstop.testing import FunctionModel, call
from endstop.tools.ready import calculator


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 + 0.2", "0.3"),
        (" 19.99 *\n 3", "59.97"),
        ("0.10000000000000000001 * 10", "1.0000000000000000001"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.666666666666666666666666666667"),
        ("2 ** 200", str(2**200)),
        ("10 ** 40 + 0.5", f"{10**40}.5"),
        ("round(2.675, 2) + round(2.5) + round(1250, -2)", "1305.68"),
        ("sqrt(2) ** 2 + ln(exp(1)) + log10(1_000)", "6"),
        ("max(1, -abs(-3)) + min(floor(-1.5), ceil(1.5))", "-1"),
        ("round(pi, 4)", "3.1416"),
    ],
)
def test_values(expression, value):
    assert str(calculator(expression)) == value


@given(st.integers(-(10**30), 10**30), st.sampled_from(["+", "-", "*", "//", "%"]), st.integers(-99, 99).filter(bool))
def test_whole_numbers_agree_with_python(left, sign, right):
    expression = f"({left}) {sign} ({right})"
    assert calculator(expression) == Decimal(eval(expression))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "divides by zero"), ("1 % 0", "divides by zero"), ("0 / 0", "zero|no real value"),
        ("9 ** 9 ** 9", "out of range"), ("1e-200", "out of range"), ("1e999", "out of range"),
        ("sqrt(-1)", "no real value"), ("ln(0)", "no real value"), ("0 ** -1", "no real value"),
        ("round(1, 0.5)", "no real value"), ("sqrt(1, 2)", "number of arguments"), ("max()", "number of arguments"),
        ("2 ^ 3", r"\*\*"), ("1,000", "Cannot"), ("len('a')", "Cannot"), ("pi.real", "Cannot"), ("True", "Cannot"),
        ("", "not an arithmetic"), ("2 +", "not an arithmetic"), ("\0", "not an arithmetic"),
        ("-" * 900 + "1", "deep|not an arithmetic"), ("1" * 1001, "limit is 1000"),
    ],
)  # fmt: skip
def test_refusals(expression, message):
    with pytest.raises(ToolError, match=message):
        calculator(expression)


def test_a_model_reads_a_plain_number():
    model = FunctionModel(
        lambda said: said[-1].text if said[-1].role == "tool" else call("calculator", expression="1.1*3")
    )
    assert Agent(model, tools=[calculator]).run_sync("go").value == "3.3"


def test_rounding_ignores_the_error_in_the_last_digits():
    assert [calculator(text) for text in ("floor(1 / 3 * 3)", "ceil(2 / 3 * 3)", "round(1 / 3 * 1.5)")] == [1, 2, 1]
