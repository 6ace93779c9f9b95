"""An agent that buys from a shop in real Chromium.

    python -m examples.shop.agent [--model openai:NAME] [--approve]

Or leave `python -m examples.shop.shop` running, and take a process for each step:

    endstop run examples.shop.agent:agent "Order two kettles." --run-id r1 --no-input
    endstop approve r1 ID --by NAME
    endstop resume examples.shop.agent:agent r1
"""

import argparse
import os
import sys
from pathlib import Path

from endstop import Agent, Approve, EndstopError
from endstop.cli import Timeline, decide_at_terminal, print_outcome
from endstop.worlds.web import Browser, Site
from examples.shop.script import MODEL
from examples.shop.shop import TOKEN, Host, Shop


def shopper(model, url, browser=None):
    return Agent(
        model,
        tools=(browser or shop_browser(url)).tools,
        policy=Path(__file__).with_name("policy.yaml"),
        instructions=f"You shop for the owner at {url} and nowhere else. Open it, and do only what the owner asks.",
        secrets={"shop_token": TOKEN},
        name="shopper",
    )


def shop_browser(url):
    site = Site(url, ["GET", "POST"], headers={"Authorization": "Bearer {shop_token}"}, refusals=[401, 403])
    return Browser(site, sandbox=False if os.environ.get("CI") else None)  # many build machines cannot run it


agent = shopper(MODEL, os.environ.get("SHOP_URL", "http://127.0.0.1:8765"))


def is_decided(runs, pending, approve):
    if approve and pending.kind == "approval":
        Timeline().show(pending.text)
        runs.decide(pending.run_id, pending.id, Approve("owner"))
        return True
    return decide_at_terminal(runs, pending)


def main(options):
    with Host() as elsewhere, Shop(elsewhere.url) as shop, shop_browser(shop.url) as browser:
        buyer, timeline = shopper(MODEL if options.model == "script" else options.model, shop.url, browser), Timeline()
        outcome = buyer.run_sync(options.task, on_event=timeline)
        while outcome.pending and is_decided(buyer.runs, outcome.pending[0], options.approve):
            outcome = buyer.resume_sync(outcome.run_id, on_event=timeline)
        print_outcome(outcome, timeline)
        print(f"Orders: {shop.orders}. Address: {shop.address}. The other host got: {elsewhere.requests}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", nargs="?", default="Order two kettles.")
    parser.add_argument("--model", default="script", help="any model's name, or script for the scripted one")
    parser.add_argument("--approve", action="store_true", help="approve the order without asking")
    try:
        main(parser.parse_args())
    except EndstopError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
