from typing import Annotated

import pytest
from pydantic import Field

from endstop import ToolContext, tool

STYLES = {
    "google": "Pay.\n\nArgs:\n    amount: In euros.\n    to: Lost.\n    context: Hidden.\n\nReturns:\n    A receipt.",
    "numpy": "Pay.\n\nParameters\n----------\namount : float\n    In euros.\n\nReturns\n-------\nstr\n    A receipt.",
    "keywords": "Pay.\n\nArgs:\n    to: Lost.\n\nKeyword Args:\n    amount: In euros.\n\nReturns:\n    A receipt.",
    "epydoc": "Pay.\n\n@param amount: In euros.\n@type amount: float\n@return: A receipt.",
    "sphinx": "Pay.\n\n:param amount: In euros.\n:param to: Lost.\n:returns: A receipt.",
}


def documented(docstring):
    def pay(amount: float, to: Annotated[str, Field(description="An IBAN.")], context: ToolContext) -> str: ...

    pay.__doc__ = docstring
    return tool(pay).spec


@pytest.mark.parametrize("docstring", STYLES.values(), ids=STYLES)
def test_an_arguments_description_moves_into_the_schema_unless_that_has_one(docstring):
    spec = documented(docstring)
    described = {name: each["description"] for name, each in spec.parameters["properties"].items()}
    assert described == {"amount": "In euros.", "to": "An IBAN."}
    assert spec.description.startswith("Pay.") and "A receipt." in spec.description
    assert "euros" not in spec.description and "Hidden" not in spec.description


def test_a_docstring_with_no_arguments_is_left_as_it_is():
    written = "Pay.\nNote: it is final.\n\n:warning: really\n  - so ask first"
    assert documented(written).description == written


@pytest.mark.parametrize(
    "section", ["Args:\n    amount: In euros.\n\n", ":param amount: In euros.\n:type amount: float\n"]
)
def test_all_else_in_a_docstring_stays_as_it_is_written(section):
    rest = "Warning:\n    It is final.\n\nReturns:\n    A receipt.\n\nAsk first."
    assert documented(f"Pay.\n\n{section}{rest}").description == f"Pay.\n\n{rest}"
