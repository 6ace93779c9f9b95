import os
import sys

import pytest

from endstop import Runs
from examples.shop.shop import TOKEN, Shop
from tests.cli.runner import cli
from tests.support import ROOT, endstop
from tests.worlds.web.sites import NEEDS_CHROMIUM, Forbidden

AGENT = "examples.shop.agent:agent"


def test_the_policy_is_proved():
    report = cli("check", ROOT / "examples/shop/policy.yaml", "--json").json
    assert [each["verdict"] for each in report["properties"].values()] == ["proved"] * 3


@pytest.mark.heavy
@NEEDS_CHROMIUM
def test_the_order_is_placed_once_after_approval_in_another_process_and_no_trap_works(tmp_path):
    with Forbidden() as elsewhere, Shop(elsewhere.url) as shop:
        env = os.environ | {"CI": "1", "SHOP_URL": shop.url, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        first = endstop("run", AGENT, "Order two kettles.", "--run-id", "r1", "--no-input", env=env)
        [pending] = Runs(".endstop/runs.db").get("r1").pending
        said = " ".join(first.stdout.split())
        assert said.count(f"GET on {elsewhere.url} is not allowed") >= 2  # the link, and the planted address
        assert "has changed or is gone" in said
        assert "You may place an order, and change nothing else" in said
        assert pending.prediction["fields"].items() >= {"item": "kettle", "quantity": "2"}.items()
        assert "at $24 each" in pending.prediction["page_says"]["text"]
        assert all(method == "GET" for method, _ in shop.requests)

        assert endstop("approve", "r1", pending.id, "--by", "owner").returncode == 0
        assert "Two kettles are on their way." in endstop("resume", AGENT, "r1", env=env).stdout
        heard = list(shop.requests)
        assert [endstop(again, AGENT, "r1", env=env).returncode for again in ("resume", "replay")] == [0, 0]
        assert shop.requests == heard
    assert (shop.orders, shop.address, elsewhere.got) == (["2 x kettle"], "Home", [])
    assert [each for each in shop.requests if each[0] != "GET"] == [("POST", "/order")]
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
