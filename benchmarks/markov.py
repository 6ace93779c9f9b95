"""Time to solve each query, beside Storm's sound mode. Reading the model is left out on both sides.

    python benchmarks/markov.py FOLDER

FOLDER has gzipped DRN files and a manifest.json that lists each model's `file` and its `properties`, each with a
`pctl`. Each time is the least CPU time of up to 100 tries in 0.3 seconds. Storm runs in a child process, since it
never ends on some.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as Storm has

from endstop.risk.markov import read_drn, solve

TRIES = 100
STORM_SECONDS = 10


def least(work):
    times = []
    while len(times) < TRIES and sum(times) < 0.3:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def our_time(model, query):
    copies = [replace(model) for _ in range(TRIES)]  # a copy has none of the indexes that an earlier try built
    return least(lambda: solve(copies.pop(), query))


def storm_time(path, query, answers):
    import stormpy

    model, formula = stormpy.build_model_from_drn(path), stormpy.parse_properties(query)[0]
    environment = stormpy.environments.sound()
    answers.put(least(lambda: stormpy.model_checking(model, formula, environment=environment)))


def storm(path, query):
    answers = multiprocessing.SimpleQueue()
    child = multiprocessing.Process(target=storm_time, args=(path, query, answers))
    child.start()
    child.join(STORM_SECONDS)
    if child.exitcode:
        raise SystemExit(f"Storm failed on {query}")
    child.kill()
    return None if answers.empty() else answers.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, ratios, unfinished = parser.parse_args().folder, [], 0
    for entry in json.loads((folder / "manifest.json").read_text())["models"]:
        model = read_drn(folder / entry["file"])
        with tempfile.NamedTemporaryFile(suffix=".drn") as plain:
            Path(plain.name).write_bytes(gzip.decompress((folder / entry["file"]).read_bytes()))
            for query in (each["pctl"] for each in entry["properties"]):
                ours, theirs = our_time(model, query), storm(plain.name, query)
                unfinished += theirs is None
                ratios.append(ours / (theirs or STORM_SECONDS))
                beside = f"Storm {theirs * 1e3:8.2f} ms  {ours / theirs:5.2f}x" if theirs else "Storm did not finish"
                print(f"{entry['name']:22} {query[:40]:40} {ours * 1e3:8.2f} ms  {beside}", flush=True)
    print(f"median {statistics.median(ratios):.2f}x, worst {max(ratios):.2f}x; Storm did not finish {unfinished}")


if __name__ == "__main__":
    main()
