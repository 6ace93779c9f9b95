import json
import runpy
from pathlib import Path

import pytest

from tests.support import POLICIES, endstop


def test_a_saved_counterexample_fails_until_the_policy_is_mended():
    source = (POLICIES / "refunds.yaml").read_text()
    Path("p.yaml").write_text(source)
    done = endstop("check", "p.yaml", "--json", "--save", "test_p.py")
    found = json.loads(done.stdout)["properties"]["no-splitting"]
    assert (done.returncode, found["verdict"], len(found["trace"])) == (1, "refuted", 4)
    saved = runpy.run_path("test_p.py")
    saved["test_can_refund"]()
    with pytest.raises(AssertionError, match="does not hold"):
        saved["test_no_splitting"]()

    mended = "manager: total(refund.amount, order_id=args.order_id) + args.amount > 200"
    Path("p.yaml").write_text(source.replace("manager: args.amount > 200", mended))
    runpy.run_path("test_p.py")["test_no_splitting"]()
    done = endstop("check", "p.yaml")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "5 proved; 0 warnings.")


def test_diff_graph_and_bad_input():
    done = endstop("diff", POLICIES / "refunds.yaml", POLICIES / "refunds-holes.yaml")
    assert done.returncode == 1
    assert "The old policy denies that call" in done.stdout
    assert endstop("graph", POLICIES / "booking.yaml", "--format", "dot").stdout.startswith("digraph")
    done = endstop("check", "missing.yaml")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
