"""Runs every pattern, every team topology and three examples on SmolLM3-3B, and prints the table of results.

    python -m benchmarks.reasoning [CASE or GROUP ...]

It needs 9 GB of memory and about an hour of CPU. Each reply is saved as it comes, and a prompt that has a saved reply
is not put to the model again, so the run can be stopped and started at any time. With `--table`, nothing is run.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from benchmarks.reasoning_cases import CASES, GROUPS
from endstop import Call, Message, Model, Reply, Text, Usage
from endstop.core.codec import digest, dumps, jsonable, loads
from endstop.models import LocalModel

MODEL = "HuggingFaceTB/SmolLM3-3B"
RECORDING = Path(__file__).parents[1] / "tests" / "patterns" / "smollm3.json"


class Recorded(Model):
    """Gives each saved reply once, to the prompt that it answered.

    Any other prompt goes to `live`. Without that, it gets the next saved reply, so a reworded prompt can be replayed.
    """

    name, guided, max_tokens = MODEL, True, LocalModel.max_tokens

    def __init__(self, saved, live=None, on_reply=lambda: None):
        self.unused, self.used, self.live, self.on_reply = list(saved), [], live, on_reply

    async def complete(self, request):
        said = [[each.role, each.text, [[it.tool, it.args] for it in each.calls]] for each in request.messages]
        key = digest([said, request.tools, replace(request.options, seed=None)])
        saved = next((each for each in self.unused if each["prompt"] == key), None)
        if saved or not self.live:
            self.unused.remove(saved := saved or self.unused[0])
        else:
            reply = await self.live.complete(request)
            calls = [{"tool": call.tool, "args": call.args} for call in reply.calls]
            saved = {"prompt": key, "text": reply.text, "calls": calls, "problem": reply.problem}
            saved = {name: value for name, value in saved.items() if value} | {"tokens": reply.usage.output_tokens}
        self.used.append(saved)
        self.on_reply()
        parts = [Text(saved["text"])] if "text" in saved else []
        message = Message("assistant", (*parts, *(Call(**call) for call in saved.get("calls", ()))))
        usage = Usage(input_tokens=request.messages.tokens, output_tokens=saved["tokens"])
        return Reply(message, problem=saved.get("problem", ""), usage=usage)


def read(path=RECORDING):
    return loads(path.read_text("utf-8")) if path.exists() else {}


def measure(name, results, path):
    def save(**result):
        results[name] = result
        (draft := path.with_suffix(".partial")).write_text(json.dumps(json.loads(dumps(results)), indent=1) + "\n")
        draft.replace(path)

    saved = results.get(name, {}).get("replies", ())
    model = Recorded(saved, LocalModel(MODEL), lambda: save(replies=model.used + model.unused))
    outcome, right = CASES[name](model)
    save(why=outcome.why.value, right=right, value=jsonable(outcome.value), detail=outcome.detail, replies=model.used)
    print(name, outcome.why.value, "right" if right else "wrong", repr(outcome.value)[:200], flush=True)


def table(results):
    lines = ["| Case | Ended as | Right | Model calls | Output tokens |", "|---|---|---|---|---|"]
    for name in CASES:
        if "why" in (result := results.get(name, {})):
            calls, tokens = len(result["replies"]), sum(each["tokens"] for each in result["replies"])
            lines.append(f"| `{name}` | {result['why']} | {'yes' if result['right'] else 'no'} | {calls} | {tokens} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(GROUPS), help=f"by default, the groups {', '.join(GROUPS)}")
    parser.add_argument("--recording", type=Path, default=RECORDING)
    parser.add_argument("--table", action="store_true", help="print the saved results")
    given = parser.parse_args()
    names = [name for each in given.cases for name in GROUPS.get(each, [each])]
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}. The cases are: {', '.join(CASES)}")
    results = read(given.recording)
    for name in () if given.table else names:
        measure(name, results, given.recording)
    print(table(results))


if __name__ == "__main__":
    main()
