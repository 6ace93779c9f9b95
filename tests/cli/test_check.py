import runpy
from pathlib import Path

import pytest

from tests.cli.runner import cli
from tests.support import POLICIES


@pytest.mark.heavy
def test_a_saved_counterexample_fails_until_the_policy_is_mended():
    source = (POLICIES / "refunds.yaml").read_text()
    Path("p.yaml").write_text(source)
    done = cli("check", "p.yaml", "--json", "--save", "test_p.py")
    found = done.json["properties"]["no-splitting"]
    assert (done.code, found["verdict"], len(found["trace"])) == (1, "refuted", 4)
    saved = runpy.run_path("test_p.py")
    saved["test_can_refund"]()
    with pytest.raises(AssertionError, match="does not hold"):
        saved["test_no_splitting"]()

    mended = "manager: total(refund.amount, order_id=args.order_id) + args.amount > 200"
    Path("p.yaml").write_text(source.replace("manager: args.amount > 200", mended))
    runpy.run_path("test_p.py")["test_no_splitting"]()
    done = cli("check", "p.yaml")
    assert (done.code, done.out.splitlines()[-1]) == (0, "5 proved; 0 warnings.")


def test_diff_graph_and_bad_input():
    done = cli("diff", POLICIES / "refunds.yaml", POLICIES / "refunds-holes.yaml")
    assert done.code == 1
    assert "The old policy denies that call" in done.out
    assert cli("graph", POLICIES / "booking.yaml", "--format", "dot").out.startswith("digraph")
    done = cli("check", "missing.yaml")
    assert done.code == 2
    assert "Traceback" not in done.err
