from dataclasses import replace

import pytest

from endstop import Agent, Guard, Image, UsageError, Verdict, tool
from endstop.testing import FunctionModel, call

PNG = Image.of(b"\x89PNG\r\n\x1a\n")


def shown(value, **settings):
    """The result's message, as a model sees it in a later process."""
    seen = []

    def model(messages):
        seen.extend(message for message in messages if message.role == "tool")
        return call("look") if len(messages) == 1 else "Seen."

    agent = Agent(FunctionModel(model), tools=[tool(lambda: value, name="look", effect="read")], **settings)
    replace(agent).send_sync(agent.run_sync("Look.").run_id, "Again.")
    assert seen[0] == seen[1]
    return seen[1]


def test_a_tools_pictures_reach_the_model_beside_the_rest_of_its_result():
    message = shown({"page": "Home", "shots": (PNG, Image("https://example.com/a.png"))})
    assert message.text == '{"page":"Home","shots":["[image 1]","[image 2]"]}'
    assert [(part.url, part.trusted) for part in message.parts[1:]] == [
        (PNG.url, False),
        ("https://example.com/a.png", False),
    ]


def test_data_that_only_looks_like_an_image_stays_text():
    assert len(shown({"type": "image", "url": "https://example.com/a.png"}).parts) == 1


def test_a_refused_result_shows_no_picture():
    class Refuses(Guard):
        async def on_result(self, run, call, result):
            return Verdict("deny", "Private.") if result.images else None

    assert len(shown(PNG, guards=[Refuses()]).parts) == 1


@pytest.mark.parametrize("value", [[PNG] * 21, Image("/etc/logo.png")])
def test_pictures_that_cannot_be_sent_fail_the_read(value):
    message = shown(value)
    assert message.error and len(message.parts) == 1


def test_bytes_that_are_no_picture_are_refused():
    with pytest.raises(UsageError, match="PNG"):
        Image.of(b"RIFF\x00\x00\x00\x00WAVE")
