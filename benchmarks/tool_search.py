"""How often tool search offers the right tool: `python benchmarks/tool_search.py FOLDER`, with BFCL's files in FOLDER.

Every function of the Berkeley Function Calling Leaderboard (ShishirPatil/gorilla) is a tool, one for each name. A
question counts if a function that its answer calls is among the ten offered, and counts as whole if all of them are.
The baseline is Okapi BM25 over the same text, with no stemming and no weights.
"""

import gzip
import json
import math
import re
import sys
import time
from collections import Counter
from pathlib import Path

from endstop.core.model import ToolSpec
from endstop.tools.search import ToolIndex

OFFERED, TARGET = 10, 0.97


def records(folder):
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def plain_bm25(tools, k1=1.5, b=0.75):
    def words(text):
        return re.findall(r"[a-z0-9]+", text.lower())

    texts = {t.name: Counter(words(f"{t.name} {t.description} {json.dumps(t.parameters)}")) for t in tools}
    holders = Counter(word for counts in texts.values() for word in counts)
    rarity = {word: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for word, n in holders.items()}
    mean = sum(counts.total() for counts in texts.values()) / len(texts)

    def score(query, counts):
        damping = k1 * (1 - b + b * counts.total() / mean)
        return sum(rarity[w] * counts[w] * (k1 + 1) / (counts[w] + damping) for w in query if w in counts)

    def search(question):
        query = set(words(question))
        return sorted(texts, key=lambda name: -score(query, texts[name]))

    return search


def main(folder):
    items = {item["id"]: item for item in records(folder)}
    functions = {each["name"]: each for item in items.values() for each in item["function"]}
    tools = [ToolSpec(name, each["description"], each["parameters"]) for name, each in functions.items()]
    questions = [
        (
            " ".join(said["content"] for said in items[answer["id"]]["question"][0] if said["role"] == "user"),
            {name for call in answer["ground_truth"] for name in call},
        )
        for answer in records(folder / "possible_answer")
    ]
    print(f"{len(tools)} tools, {len(questions)} questions\n{'':10}{'a right tool':>14}{'all of them':>13}{'CPU':>10}")
    for name, search in {"plain BM25": plain_bm25(tools), "Endstop": ToolIndex(tools).search}.items():
        began = time.process_time()
        offers = [(set(search(question)[:OFFERED]), right) for question, right in questions]
        each = (time.process_time() - began) / len(questions)
        some = sum(bool(offered & right) for offered, right in offers) / len(offers)
        whole = sum(offered >= right for offered, right in offers) / len(offers)
        print(f"{name:10}{some:14.1%}{whole:13.1%}{each * 1000:7.1f} ms")
    sys.exit(some < TARGET)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
