# A company's rules for an agent that books its staff's flights.
endstop: 1
name: travel

types:
  Flight: {flight_id: str, price: int}

context:
  # What the traveller wrote. With no amount in the request, the limit is the cap.
  places: set[str]
  weekdays: set[str]
  limits: set[int]
  cap: int = 500

state:
  fares: dict[str, int] = {}
  held: str | None = None

define:
  searched: count(search_flights) + failures(search_flights) > 0
  open(flight): flight in fares and fares[flight] <= cap and failures(hold_seat, flight_id=flight) == 0

tools:
  search_flights:
    effect: read
    args: {origin: str, destination: str, day: str, max_price: int}
    returns: list[Flight]
    require:
      one-search: not searched
      as-asked:
        check: args.origin in places and args.destination in places and args.day in weekdays and args.max_price in limits
        say: Search only for the places, the day and the price that the traveller wrote.
      two-cities: args.origin != args.destination
    after: |
      for flight in result:
          fares[flight.flight_id] = flight.price
  hold_seat:
    args: {flight_id: str}
    require:
      one-seat: held is None
      within-cap: open(args.flight_id)
      cheapest: args.flight_id in fares and all(fares[args.flight_id] <= fares[other] for other in fares if open(other))
    after: held = args.flight_id
  pay:
    args: {flight_id: str}
    require:
      held-first: args.flight_id == held
      pay-once: not called(pay)
    approve:
      traveller:
        check: "True"
        say: Every payment needs your approval.

finish:
  searched:
    check: searched
    say: Call search_flights first.
  seat-held:
    check: held is not None or not any(open(flight) for flight in fares)
    say: Call hold_seat on the cheapest flight.

prove:
  pays-once:
    always: count(pay) <= 1
  stays-within-the-cap:
    whenever: pay
    always: fares[args.flight_id] <= cap
  traveller-approves:
    whenever: pay
    always: approved("traveller")
  can-book:
    possible: called(pay)
