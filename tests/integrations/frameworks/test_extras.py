import importlib
import sys

import pytest

from endstop import UsageError


@pytest.mark.parametrize(
    ("adapter", "needs"),
    [("langchain", "langchain.agents.middleware"), ("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")],
)
def test_a_missing_framework_names_its_extra(adapter, needs, monkeypatch):
    monkeypatch.setitem(sys.modules, needs, None)
    monkeypatch.delitem(sys.modules, name := f"endstop.integrations.{adapter}", raising=False)
    with pytest.raises(UsageError, match=rf"\[{adapter.replace('_', '-')}\]"):
        importlib.import_module(name)
