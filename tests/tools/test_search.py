import pytest

from endstop.core.model import ToolSpec
from endstop.tools.search import ToolIndex

CURRENCY = {"properties": {"to": {"enum": ["yen", "euro"], "description": "A currency."}}}
INDEX = ToolIndex(
    [
        ToolSpec("list_orders", "Lists orders, so that one can cancel an order with cancel_order.", {}),
        ToolSpec("cancel_order", "Stops a purchase.", {}),
        ToolSpec("bank.convertAmount", "", CURRENCY),
        ToolSpec("weather", "查询城市的天气", {}),
        *(ToolSpec(f"other_{n}", "Tells what you can do.", {}) for n in range(5)),
    ]
)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Can you tell what converting 5 dollars gives?", "bank.convertAmount"),
        ("Try other 3 now", "other_3"),
        ("in yen", "bank.convertAmount"),
        ("北京天气怎么样", "weather"),
        ("Use cancel_order. Do not list all the orders.", "cancel_order"),
        ('weather" OR NEAR(* \ud800 \x00', "weather"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert INDEX.search(query)[0] == best


@pytest.mark.parametrize("query", ["", "?!", "zebra"])
def test_nothing_matches(query):
    assert INDEX.search(query) == []
