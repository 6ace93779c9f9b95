import pytest

from endstop import ToolError
from endstop.worlds.crafting import RECIPES, RESOURCES, CraftingWorld


def obtain(world, item, count):
    while world.inventory[item] < count:
        recipe = RECIPES.get(item)
        if needs := recipe.needs if recipe else RESOURCES[item]:
            obtain(world, needs, 1)
        while recipe and (short := [pair for pair in recipe.takes.items() if world.inventory[pair[0]] < pair[1]]):
            obtain(world, *short[0])
        (world.craft if recipe else world.gather)(item)


@pytest.mark.parametrize("item", [*RESOURCES, *RECIPES])
def test_everything_can_be_reached_from_nothing(item):
    obtain(world := CraftingWorld(), item, 1)
    assert world.look()["inventory"][item] >= 1 and min(world.inventory.values()) >= 0


@pytest.mark.parametrize(
    ("action", "args", "said"),
    [
        ("gather", ["stone"], "1 more wooden_pickaxe"),
        ("gather", ["logs"], "Did you mean 'log'"),
        ("craft", ["wooden_pickaxe"], "1 more table and 2 more stick"),
        ("craft", ["stick", -1], "from 1 to 64"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(action, args, said):
    before = (world := CraftingWorld({"inventory": {"plank": 3}})).look()
    with pytest.raises(ToolError, match=said):
        getattr(world, action)(*args)
    assert world.look() == before
