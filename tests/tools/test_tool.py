from endstop import tool


def test_a_tool_can_be_renamed_and_keeps_its_options():
    @tool(effect="read", timeout=3)
    def look(where: str) -> str:
        """Look."""

    peek = tool(look, name="peek")
    assert (peek.name, peek.effect, peek.timeout, look.name) == ("peek", "read", 3, "look")
    assert peek.spec.parameters == look.spec.parameters
