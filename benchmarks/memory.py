"""How well and how fast memory finds things: python benchmarks/memory.py DATA [recall] [cost] [--items N] [--users N]

DATA is a folder that holds hotpotqa. The output is the tables of docs/benchmarks.md. Exits with 1 if the fused search
recalls less than one of its parts, or a query costs more than twice a bare FTS5 query and a bare numpy scan.

Recall is over the questions' paragraphs, pooled. Cost is timed on items that are pairs of real sentences with random
vectors.
"""

import argparse
import gzip
import json
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would count as CPU time

import numpy as np

from endstop.memory import Memory, Retrieval
from endstop.memory.search import expression
from endstop.memory.vectors import minilm

WAYS = {"words": Retrieval(words=1), "meaning": Retrieval(words=0), "fused": Retrieval()}
WIDTH, ROUNDS = 384, 3


def hotpotqa(data):
    """The pooled paragraphs by title, and each question with its sample and its supporting titles."""
    paragraphs, questions = {}, []
    for sample in ("train", "distractor"):
        with gzip.open(data / "hotpotqa" / f"{sample}_sample.jsonl.gz", "rt", encoding="utf-8") as lines:
            for row in map(json.loads, lines):
                context, facts = row["context"], row["supporting_facts"]
                if sample == "distractor":
                    context, facts = zip(context["title"], context["sentences"], strict=True), zip(facts["title"])
                paragraphs.update({title: f"{title}\n{''.join(sentences)}" for title, sentences in context})
                questions.append((sample, row["question"], {fact[0] for fact in facts}))
    return paragraphs, questions


def recalls(paragraphs, questions):
    """For each way to search, the share of each question's supporting paragraphs among its first five hits."""
    memory = Memory(":memory:")
    titles = dict(zip(memory.add_all(paragraphs.values(), "hotpotqa"), paragraphs, strict=True))
    return {
        way: [
            len(wanted & {titles[hit.id] for hit in memory.search(question, k=5, retrieval=policy)}) / len(wanted)
            for _, question, wanted in questions
        ]
        for way, policy in WAYS.items()
    }


def recall(paragraphs, questions):
    found = {way: np.array(each) for way, each in recalls(paragraphs, questions).items()}
    print(f"Recall@5 of {len(questions)} questions over {len(paragraphs)} paragraphs\n")
    print("| Search | Train sample | Distractor sample | Both | Fused less this, 95% interval |\n|---|---|---|---|---|")
    train = np.array([sample == "train" for sample, _, _ in questions])
    draws = np.random.default_rng(0).integers(len(questions), size=(10_000, len(questions)))
    for way, each in found.items():
        low, high = np.quantile((found["fused"] - each)[draws].mean(1), [0.025, 0.975])
        gap = "" if way == "fused" else f"{low:+.3f} to {high:+.3f}"
        print(f"| {way} | {each[train].mean():.3f} | {each[~train].mean():.3f} | {each.mean():.3f} | {gap} |")
    return found["fused"].mean() >= max(each.mean() for each in found.values())


def cpu(function, queries):
    start = time.process_time()
    for query in queries:
        function(query)
    return (time.process_time() - start) / len(queries) * 1000


def cost(paragraphs, questions, size, users, folder):
    """Items are pairs of real sentences with random vectors, since a scan costs the same whatever the numbers."""
    dice, queries = random.Random(0), [question for _, question, _ in questions]
    sentences = [sentence for text in paragraphs.values() for sentence in text.split(". ")]
    texts = [f"{'. '.join(dice.sample(sentences, 2))} {number}" for number in range(size)]
    matrix = np.random.default_rng(0).standard_normal((size, WIDTH), np.float32)
    rows = iter(matrix)
    asked = dict(zip(queries, minilm(queries).astype(matrix.dtype), strict=True))  # or a scan would cast the matrix

    def prepared(some):
        return [asked[text] if text in asked else next(rows) for text in some]

    bare = sqlite3.connect(folder / "bare.db")
    bare.execute("create virtual table words using fts5(text, content='', tokenize='porter unicode61')")
    with bare:
        bare.executemany("insert into words(text) values (?)", zip(texts))
    asked.update({query.strip(): vector for query, vector in asked.items()})
    memory = Memory(folder / "memory.db", embedder=prepared)
    for user in range(users):
        memory.add_all(texts[user::users], user=str(user))
    matches, best = {query: expression(query) for query in queries}, "order by bm25(words) limit 5"
    ways = {
        "Bare FTS5": lambda query: bare.execute(f"select rowid from words(?) {best}", (matches[query],)).fetchall(),
        "Bare numpy scan": lambda query: (matrix @ asked[query]).argpartition(-5)[-5:],
        "`search`": lambda query: memory.search(query, user="0"),
        "Embedding the query": lambda query: minilm([query]),
    }
    for function in ways.values():  # the first search loads the vectors
        function(queries[0])
    rounds = [[cpu(function, queries[at::ROUNDS]) for function in ways.values()] for at in range(ROUNDS)]
    words, scan, search, embedding = times = [statistics.mean(each) for each in zip(*rounds, strict=True)]
    print(f"\nCPU time of a query at {size:,} items of {users} user(s), the mean of {len(queries)}\n")
    print("| | ms | To the two bare ones | With the embedding on top |\n|---|---|---|---|")
    for name, each in zip(ways, times, strict=True):
        ratios = [f"{spent / (words + scan):.2f}" if "search" in name else "" for spent in (each, each + embedding)]
        print(f"| {name} | {each:.1f} | {' | '.join(ratios)} |")
    return search <= 2 * (words + scan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="recall|cost")
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=1, help="split the items among this many, and search as one")
    given = parser.parse_args()
    if unknown := set(given.parts) - {"recall", "cost"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    parts, corpus, met = given.parts or ["recall", "cost"], hotpotqa(given.data), []
    if "recall" in parts:
        met.append(recall(*corpus))
    if "cost" in parts:
        with tempfile.TemporaryDirectory() as folder:
            met.append(cost(*corpus, given.items, given.users, Path(folder)))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
