"""A seeded stand-in for a model. It sees only its prompt, and sometimes skips a step, picks badly or gives up."""

import json
import random

from endstop import Message, Model, Price, Reply, Text
from endstop.testing import call
from examples.booking.airline import MOST

NEARBY = {"London": "Luton", "Luton": "Southend", "Southend": "London"}


class View:
    """What a prompt shows: the tools, a frame's arguments, and each call with its result."""

    def __init__(self, request):
        messages = request.messages
        self.tools = {spec.name for spec in request.tools}
        task = next(each.text for each in messages if each.role == "user")
        self.given = json.loads(task[task.index("{") :]) if task.startswith("The arguments of") else {}
        results = {each.call_id: each for each in messages if each.role == "tool"}
        self.calls = [(made, results[made.id]) for each in messages for made in each.calls]
        self.last, self.result = self.calls[-1] if self.calls else (call(""), None)

    def did(self, tool):
        return self.last.tool == tool and not self.result.error

    @property
    def flights(self):
        """Those of the latest search, less any that the calendar, the traveller or the airline has ruled out."""
        found = [json.loads(it.text) for made, it in self.calls if made.tool == "search_flights" and not it.error]
        refused = [made for made, it in self.calls if it.text == "busy" or (it.error and "[confirmed]" not in it.text)]
        out = {value for made in refused for value in made.args.values()}
        return [each for each in (found[-1] if found else []) if not {each["flight"], each["day"]} & out]


class Fallible(Model):
    name, price = "scripted", Price(1, 5)

    def __init__(self, seed):
        self.rng = random.Random(seed)

    async def complete(self, request):
        view = View(request)
        if "leave_find_flight" in view.tools and "purchase" not in view.tools:
            said = self.find(view)
        elif "leave_purchase" in view.tools and "find_flight" not in view.tools:
            said = self.purchase(view)
        else:
            said = self.delegate(view) if "purchase" in view.tools else self.alone(view)
        return Reply(Message("assistant", (Text(said) if isinstance(said, str) else said,)))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, flights):
        return min(flights, key=lambda each: each["price"]) if self.chance(0.75) else self.rng.choice(flights)

    def buy(self, flight):
        return call("book" if self.chance(0.15) else "confirm", flight=flight)

    def alone(self, view):
        if view.did("book"):
            return view.result.text
        if self.chance(0.03):
            return "I could not book a flight."
        if view.did("confirm"):
            return call("book", **view.last.args)
        if "remember" in view.tools and view.calls and self.chance(0.3):
            note = call("remember", text=f"Flights so far: {view.result.text[:200]}")
            return call("recall", query="flights") if view.did("remember") else note
        if not view.flights:
            return call("search_flights", city="London" if self.chance(0.8) else "Luton")
        choice = self.pick(view.flights)
        return call("check_calendar", day=choice["day"]) if self.chance(0.3) else self.buy(choice["flight"])

    def delegate(self, view):
        answer = json.loads(view.result.text) if view.calls and not view.result.error else {}
        if answer.get("booked"):
            return f"Booked {view.last.args['flight']}."
        if answer.get("flight"):
            return call("purchase", flight=answer["flight"])
        if self.chance(0.3 if view.calls else 0.03):
            return "I could not book a flight."
        return call("find_flight", city="London", most=MOST)

    def find(self, view):
        if view.did("find_flight"):
            return call("leave_find_flight", **json.loads(view.result.text))
        if not view.calls or (view.result.error and self.chance(0.7)):
            return call("search_flights", city=view.given["city"])
        if self.chance(0.15 if view.flights else 0.6):
            return call("find_flight", city=NEARBY[view.given["city"]], most=view.given["most"])
        if not view.flights:
            return call("leave_find_flight", flight=None)
        choice = self.pick(view.flights)
        if self.chance(0.3):
            return call("check_calendar", day=choice["day"])
        return call("leave_find_flight", flight=choice["flight"])

    def purchase(self, view):
        if view.did("confirm"):
            return call("book", **view.last.args)
        if not view.calls or "[confirmed]" in view.result.text:
            return self.buy(view.given["flight"])
        return call("leave_purchase", booked=view.did("book") or self.chance(0.2))
