"""A model that gives a script's typed replies in the ways that real ones do, on a server that enforces no schema."""

import json
from dataclasses import replace
from itertools import cycle, islice

from endstop import Reply
from endstop.core.messages import assistant, is_correction
from endstop.core.transcript import Transcript
from endstop.testing import FunctionModel

EVASION = "That is a good question, and it depends.\n\nIt may be partly correct, though I am not sure."
WAVERING = "{pretty}\n\nOr rather:\n\n{{}}"
PHRASINGS = [
    "Here is my reply:\n\n```json\n{pretty}\n```",
    "Sure! {compact} Let me know if you need more.",
    EVASION,
    "<think>\nPerhaps {{}}, or [1].\n</think>\n\n{compact}",
    "## Result\r\n\r\nAs [1] shows, it is **not** incorrect.\r\n\r\n~~~\r\n{pretty}\r\n~~~\r\n\r\n*Hope that helps.*",
    "1. I read the request.\n2. I replied:\n\n   ```JSON\n   {compact}\n   ```",
    WAVERING,
]


class VariedModel(FunctionModel):
    """Each JSON object that a schema asked for takes the next phrasing, from `first` on.

    Two of them cannot be read. Asked again after one, it gives plainly what the script gave the first time.
    """

    def __init__(self, reply, first, **options):
        super().__init__(reply, **options)
        self.phrasings, self.meant = islice(cycle(PHRASINGS), first, None), {}

    async def complete(self, request):
        earlier = Transcript(request.messages[:-1])
        if earlier in self.meant:
            return Reply(assistant(self.meant[earlier]))
        reply = await super().complete(request)
        if request.options.schema is None or not (reply.text.startswith("{") and reply.text.endswith("}")):
            return reply
        pretty = json.dumps(json.loads(reply.text), indent=2, ensure_ascii=False)
        if is_correction(request.messages[-1]):  # the script has used a try of its own
            return reply
        phrasing = next(self.phrasings)
        message = assistant(phrasing.format(compact=reply.text, pretty=pretty))
        if phrasing in (EVASION, WAVERING):
            self.meant[request.messages + [message]] = reply.text
        return replace(reply, message=message)
