from datetime import date
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from endstop.models.profiles import openai_profile
from endstop.models.schemas import strict, tool_parameters

GPT = openai_profile("gpt-5.5", "openai")


class Line(BaseModel):
    type: Literal["goods", "fee"] = "fee"
    default: date | None = None


class Invoice(BaseModel):
    first: Line = Field(description="The first line.")
    rest: list[Line]


def test_every_object_is_closed_whatever_its_fields_are_called():
    schema = strict(Invoice.model_json_schema(), GPT)
    line = schema["$defs"]["Line"]
    assert schema["additionalProperties"] is line["additionalProperties"] is False
    assert line["required"] == ["type", "default"] and "default" not in line["properties"]["type"]
    assert "$ref" not in schema["properties"]["first"]


@pytest.mark.parametrize("kind", [dict, dict[str, int], list[Any], tuple[int, str], Any])
def test_a_shape_with_no_closed_form(kind):
    assert strict(TypeAdapter(kind).json_schema(), GPT) is None


def test_alternatives_at_the_top_of_a_tools_schema_are_merged_and_the_original_is_left_alone():
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    pair = TypeAdapter(tuple[int, str]).json_schema()
    original = {"type": "object", "oneOf": [by_id, {"properties": {"at": pair}, "required": ["at"]}]}
    sent = tool_parameters(original, GPT)
    assert "oneOf" in original and "items" not in pair
    assert "oneOf" not in sent and "oneOf" in sent["description"] and "items" in sent["properties"]["at"]
    for arguments in ({"id": 1}, {"at": [1, "a"]}):
        jsonschema.validate(arguments, sent)
