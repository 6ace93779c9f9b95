from datetime import date
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from endstop.models.schemas import closed


class Line(BaseModel):
    type: Literal["goods", "fee"] = "fee"
    default: date | None = None


class Invoice(BaseModel):
    first: Line = Field(description="The first line.")
    rest: list[Line]


def test_every_object_is_closed_whatever_its_fields_are_called():
    schema = closed(Invoice.model_json_schema())
    line = schema["$defs"]["Line"]
    assert schema["additionalProperties"] is line["additionalProperties"] is False
    assert line["required"] == ["type", "default"] and "default" not in line["properties"]["type"]
    assert schema["properties"]["first"] == {"$ref": "#/$defs/Line"}


@pytest.mark.parametrize("kind", [dict, dict[str, int], list[Any], tuple[int, str], set[int], Any])
def test_a_shape_with_no_closed_form(kind):
    assert closed(TypeAdapter(kind).json_schema()) is None
