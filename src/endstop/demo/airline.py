"""A made-up airline. It enforces none of the company's rules: it would sell any seat, any number of times."""

from dataclasses import dataclass, field
from itertools import permutations, product
from random import Random
from typing import Literal, get_args

from endstop.core.errors import ToolError

Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

DAYS: tuple[Day, ...] = get_args(Day)
CITIES = ("Berlin", "Lisbon", "London", "Madrid", "New York", "Oslo", "Paris", "Rome", "Tokyo")

_FAR = {"New York": 220, "Tokyo": 520}


@dataclass(frozen=True)
class Flight:
    id: str
    origin: str
    destination: str
    day: Day
    departs: str
    price: int
    sold_out: bool

    def __str__(self) -> str:
        return f"{self.id}, {self.origin} to {self.destination}, {self.day} {self.departs}, ${self.price}"


def timetable() -> dict[str, Flight]:
    """Three flights a day on each route, the same on every machine."""
    flights: dict[str, Flight] = {}
    draw = Random(1).random
    for (origin, destination), day, hour in product(permutations(CITIES, 2), DAYS, (7, 12, 18)):
        id = f"EN{1000 + len(flights)}"
        price = 80 + int(draw() * 320) + _FAR.get(origin, 0) + _FAR.get(destination, 0)
        flights[id] = Flight(id, origin, destination, day, f"{hour:02}:{int(draw() * 6)}0", price, draw() < 0.2)
    return flights


@dataclass
class Airline:
    flights: dict[str, Flight] = field(default_factory=timetable)
    held: list[Flight] = field(default_factory=list)
    sold: list[Flight] = field(default_factory=list)

    def search_flights(self, origin: str, destination: str, day: Day, max_price: int) -> list[dict[str, str | int]]:
        """Find flights."""
        wanted = origin.title(), destination.title(), day
        found: list[dict[str, str | int]] = [
            {"flight_id": flight.id, "departs": flight.departs, "price": flight.price}
            for flight in self.flights.values()
            if (flight.origin, flight.destination, flight.day) == wanted and flight.price <= max_price
        ]
        if not found:
            raise ToolError("Sorry, no flight fits, so nothing was booked.")
        return found

    def hold_seat(self, flight_id: str) -> str:
        """Hold a seat on a flight."""
        if (flight := self._flight(flight_id)).sold_out:
            raise ToolError(f"{flight_id} is sold out.")
        self.held.append(flight)
        return f"Seat held on {flight_id}. Next, call pay."

    def pay(self, flight_id: str) -> str:
        """Pay for the held seat, which books the flight."""
        self.sold.append(flight := self._flight(flight_id))
        return f"Booked {flight_id} for ${flight.price}."

    def _flight(self, flight_id: str) -> Flight:
        if flight_id not in self.flights:
            raise ToolError(f"There is no flight {flight_id}.")
        return self.flights[flight_id]
