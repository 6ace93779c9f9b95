"""A small world in which to learn skills: gather, craft better tools, and so reach what could not be gathered."""

from collections.abc import Mapping
from dataclasses import dataclass

from endstop.core.codec import Json
from endstop.core.errors import ToolError, suggestion
from endstop.tools.tool import AnyTool, tool

__all__ = ["CraftingWorld", "Recipe"]

MAX_COUNT = 64


@dataclass(frozen=True)
class Recipe:
    """How to make an item.

    One crafting uses up `takes` and makes `gives` of the item. `needs` must be held, and is kept.
    """

    takes: Mapping[str, int]
    gives: int = 1
    needs: str = ""


RESOURCES = {  # each with the tool that gathering it needs
    "log": "",
    "stone": "wooden_pickaxe",
    "coal": "wooden_pickaxe",
    "iron_ore": "stone_pickaxe",
    "diamond": "iron_pickaxe",
}
RECIPES = {
    "plank": Recipe({"log": 1}, 4),
    "stick": Recipe({"plank": 2}, 4),
    "table": Recipe({"plank": 4}),
    "wooden_pickaxe": Recipe({"plank": 3, "stick": 2}, needs="table"),
    "stone_pickaxe": Recipe({"stone": 3, "stick": 2}, needs="table"),
    "furnace": Recipe({"stone": 8}, needs="table"),
    "torch": Recipe({"coal": 1, "stick": 1}, 4),
    "iron_ingot": Recipe({"iron_ore": 1, "coal": 1}, needs="furnace"),
    "iron_pickaxe": Recipe({"iron_ingot": 3, "stick": 2}, needs="table"),
}


class CraftingWorld:
    """A small world to gather and craft in.

    `state` is what `look` gave, and `tools` are `look`, `recipe`, `gather` and `craft`. It lives in this process.
    """

    def __init__(
        self,
        state: Json = None,
        *,
        recipes: Mapping[str, Recipe] = RECIPES,
        resources: Mapping[str, str] = RESOURCES,
    ) -> None:
        self.recipes, self.resources = recipes, resources
        self.inventory: dict[str, int] = dict.fromkeys([*resources, *recipes], 0) | (state or {}).get("inventory", {})
        self.tools: list[AnyTool] = [
            tool(self.look, effect="read"),
            tool(self.recipe, effect="read"),
            tool(self.gather, description=f"Gather one of: {', '.join(resources)}. Some need a pickaxe."),
            tool(self.craft, description=f"Craft one of: {', '.join(recipes)}. Its ingredients are used up."),
        ]

    def look(self) -> dict[str, dict[str, int]]:
        """The state: {"inventory": {item: count}}."""
        return {"inventory": dict(self.inventory)}

    def recipe(self, item: str) -> Recipe:
        """What crafting an item takes, gives and needs."""
        if item not in self.recipes:
            raise ToolError(f"{item!r} cannot be crafted. {suggestion(item, self.recipes)}")
        return self.recipes[item]

    def gather(self, item: str, count: int = 1) -> str:
        if item not in self.resources:
            raise ToolError(f"{item!r} cannot be gathered. {suggestion(item, self.resources)}")
        return self._make(item, Recipe({}, needs=self.resources[item]), count)

    def craft(self, item: str, times: int = 1) -> str:
        return self._make(item, self.recipe(item), times)

    def _make(self, item: str, recipe: Recipe, times: int) -> str:
        if type(times) is not int or not 1 <= times <= MAX_COUNT:
            raise ToolError(f"Expected a number from 1 to {MAX_COUNT}, found {times!r}.")
        used = {name: count * times for name, count in recipe.takes.items()}
        wanted = ({recipe.needs: 1} if recipe.needs else {}) | used
        lacking = {name: count - self.inventory.get(name, 0) for name, count in wanted.items()}
        if short := [f"{count} more {name}" for name, count in lacking.items() if count > 0]:
            raise ToolError(f"For {item} you need {' and '.join(short)}.")
        for name, count in used.items():
            self.inventory[name] -= count
        self.inventory[item] += recipe.gives * times
        return f"You have {self.inventory[item]} {item}."
