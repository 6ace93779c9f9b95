"""Made the samples in `2/`, once: `python -m tests.formats.make_2 FOLDER`. It is kept to show what is in them.

They hold what format 2 added. Never make them again. A new format gets a new folder.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from endstop import Runs, Waiting, parse_policy
from tests.formats.make import postgres
from tests.formats.payments import POLICY, Payments

WHO = {"by": "grace", "reason": "For the sample."}


def runs():
    payments = Payments("journal.sqlite")
    operator = Runs("journal.sqlite")
    payments.pay("old", 10, text=POLICY.replace("daily", "per-day").replace("2000", "1999"))
    operator.state.rename("per-day", "daily", policy="payments", **WHO)
    payments.gate().hear_sync("chat", "Pay the Köln office.", context={"customer": "ada"})
    for number in range(6):
        payments.pay("chat", 10.05, key=f"k{number}", to=f"office-{number}")
    payments.pay("denied", 600)
    for run_id, amount, to in (("waiting", 250, "shop"), ("doubt", 30, "silent")):
        with suppress(Waiting):
            payments.pay(run_id, amount, to=to, customer=run_id)
    operator.state.set("payments", "daily", 499, key="bob", **WHO)
    operator.shadow.start(parse_policy(POLICY.replace("max: 500", "max: 5")), **WHO)
    payments.pay("tried", 6, customer="cy")
    operator.halt(tool="wire", **WHO)
    operator.search("office")
    payments.pay("unindexed", 1, to="latecomer", customer="cy")


def main(target):
    if (target / "journal.sqlite").exists():
        sys.exit(f"{target} holds samples already. They are never made again.")
    os.chdir(tempfile.mkdtemp())
    runs()
    (journal := Runs("journal.sqlite")).export("export.jsonl")
    postgres()
    Path("expected.json").write_text(json.dumps({it.stream: it.head for it in journal.verify()}, indent=1) + "\n")
    with (
        closing(sqlite3.connect("journal.sqlite")) as source,
        closing(sqlite3.connect(target / "journal.sqlite")) as copy,
    ):
        source.backup(copy)
    for name in ("export.jsonl", "expected.json", "postgres.sql"):
        shutil.copy(name, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
