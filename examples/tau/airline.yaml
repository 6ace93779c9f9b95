# The airline rules of tau-bench and tau2-bench (Sierra Research, MIT licence), as far as calls and results can show them.
# Where the two benchmarks differ, this takes the more lenient reading. docs/benchmarks.md lists what is left to the model.
endstop: 1
name: tau-airline
error_prefix: Error

types:
  Leg: {flight_number: str, date: date}
  BookedLeg: {flight_number: str, date: date, origin: str, destination: str}
  Passenger: {first_name: str, last_name: str, dob: str}
  Payment: {payment_id: str, amount: decimal}
  Method: {source: str}
  Customer:
    membership: Literal["regular", "silver", "gold"]
    payment_methods: dict[str, Method]
  Reservation:
    reservation_id: str
    user_id: str
    origin: str
    destination: str
    flight_type: str
    cabin: str
    flights: list[BookedLeg]
    passengers: list[Passenger]
    created_at: datetime
    total_baggages: int
    nonfree_baggages: int
    insurance: str
    status: str | None
  Route: {flight_number: str, origin: str, destination: str}

context:
  # The benchmark's clock stands still. A real airline would use `now`.
  today: datetime = datetime("2024-05-15T15:00:00")

state:
  reservations: dict[str, Reservation] = {}   # the latest copy of each one that the agent has seen
  routes: dict[str, Route] = {}               # where each flight goes, from searches and reservations

define:
  trip: reservations[args.reservation_id]
  seen: args.reservation_id in reservations
  profile(user): last(get_user_details, user_id=user)
  paid_with(kind): len([p for p in args.payment_methods if p.payment_id.startswith(kind)])
  free_bags(user, cabin): >-
    (0 if profile(user) is None else {"silver": 1, "gold": 2}.get(profile(user).membership, 0))
    + {"economy": 1, "business": 2}.get(cabin, 0)
  # A gold member in business class has three free bags in tau-bench, and four in tau2-bench.
  fewest_free(user, cabin): min(3, free_bags(user, cabin))
  extra_bags(party, free_each): max(0, args.total_baggages - len(party) * free_each)
  stranger: profile(args.user_id) is None
  kept(leg): any(old.flight_number == leg.flight_number and old.date == leg.date for old in trip.flights)
  same_flights: len(args.flights) == len(trip.flights) and all(kept(leg) for leg in args.flights)
  status(leg): last(get_flight_status, flight_number=leg.flight_number, date=leg.date)
  flown: any(leg.date < today.date() or status(leg) in ["flying", "landed"] for leg in trip.flights)
  airline_cancelled: any(status(leg) == "cancelled" for leg in trip.flights)
  free_to_cancel: today - trip.created_at <= hours(24) or trip.cabin == "business" or airline_cancelled
  changed: called(update_reservation_flights) or called(cancel_reservation)
  starts(leg, airport): leg.flight_number not in routes or routes[leg.flight_number].origin == airport
  lands(leg, airport): leg.flight_number not in routes or routes[leg.flight_number].destination == airport
  goes(origin, destination, kind): >-
    starts(args.flights[0], origin)
    and any(lands(leg, destination) for leg in args.flights)
    and lands(args.flights[-1], origin if kind == "round_trip" else destination)

tools:
  think: {effect: read}
  calculate: {effect: read}
  list_all_airports: {effect: read}
  transfer_to_human_agents: {}

  get_user_details:
    effect: read
    args: {user_id: str}
    returns: Customer
  get_reservation_details:
    effect: read
    args: {reservation_id: str}
    returns: Reservation
    after: &remember |
      reservations[result.reservation_id] = result
      for leg in result.flights:
          routes[leg.flight_number] = leg
  get_flight_status:
    effect: read
    args: {flight_number: str, date: date}
    returns: str
  search_direct_flight:
    effect: read
    returns: list[Route]
    after: |
      for flight in result:
          routes[flight.flight_number] = flight
  search_onestop_flight:
    effect: read
    returns: list[list[Route]]
    after: |
      for pair in result:
          for flight in pair:
              routes[flight.flight_number] = flight

  book_reservation:
    args:
      user_id: str
      origin: str
      destination: str
      flight_type: str
      cabin: str
      flights: list[Leg]
      passengers: list[Passenger]
      payment_methods: list[Payment]
      total_baggages: int
      nonfree_baggages: int
    returns: Reservation
    require:
      party-size:
        check: 1 <= len(args.passengers) <= 5
        say: A reservation holds one to five passengers.
      payment-mix:
        check: paid_with("certificate") <= 1 and paid_with("credit_card") <= 1 and paid_with("gift_card") <= 3
        say: One booking takes no more than one certificate, one credit card and three gift cards.
      own-payment:
        check: stranger or all(p.payment_id in profile(args.user_id).payment_methods for p in args.payment_methods)
        say: Pay only with methods in the customer's profile.
      bag-fees:
        check: >-
          stranger or args.nonfree_baggages in [
            extra_bags(args.passengers, free_bags(args.user_id, args.cabin)),
            extra_bags(args.passengers, fewest_free(args.user_id, args.cabin))]
        say: Charge for exactly the bags beyond the allowance for this membership and cabin.
      route:
        check: goes(args.origin, args.destination, args.flight_type)
        say: The flights must make up the trip that is booked.
    approve:
      supervisor: stranger   # without the profile, the payment and the bags cannot be checked
    after: *remember

  update_reservation_flights:
    args: {reservation_id: str, cabin: str, flights: "list[Leg]", payment_id: str}
    returns: Reservation
    require:
      looked-up: &looked-up
        check: seen and trip.status != "cancelled"
        say: Look up the reservation first. It must not be a cancelled one.
      basic-economy-is-fixed:
        check: not seen or trip.cabin != "basic_economy" or args.cabin != "basic_economy" or same_flights
        say: Flights cannot change while the reservation stays in basic economy.
      same-trip:
        check: not seen or same_flights or goes(trip.origin, trip.destination, trip.flight_type)
        say: New flights must keep the origin, the destination and the type of trip.
      cabin-before-flying:
        check: not seen or args.cabin == trip.cabin or not flown
        say: The cabin cannot change once a leg has been flown.
      card-or-gift-card:
        check: not args.payment_id.startswith("certificate")
        say: A change is settled with a credit card or a gift card.
    after: *remember

  update_reservation_baggages:
    args: {reservation_id: str, total_baggages: int, nonfree_baggages: int}
    returns: Reservation
    require:
      looked-up: *looked-up
      add-only:
        check: not seen or args.total_baggages >= trip.total_baggages
        say: Bags can be added, but not taken away.
      bag-fees:
        check: >-
          not seen or args.nonfree_baggages
          <= max(trip.nonfree_baggages, extra_bags(trip.passengers, fewest_free(trip.user_id, trip.cabin)))
        say: Do not charge for bags that the allowance covers.
    after: *remember

  update_reservation_passengers:
    args: {reservation_id: str, passengers: "list[Passenger]"}
    returns: Reservation
    require:
      not-cancelled:
        check: not seen or trip.status != "cancelled"
        say: That reservation has been cancelled.
      same-party-size:
        check: not seen or len(args.passengers) == len(trip.passengers)
        say: Passengers can be replaced, but their number cannot change.
    approve:
      supervisor: not seen
    after: *remember

  cancel_reservation:
    args: {reservation_id: str}
    returns: Reservation
    require:
      looked-up: *looked-up
      not-flown:
        check: not seen or not flown
        say: Part of this trip has been flown. Transfer the customer to a person.
      refundable:
        check: not seen or free_to_cancel or trip.insurance == "yes"
        say: >-
          Only these can be cancelled: a booking under a day old, business class, an insured trip,
          or one with a flight that the airline cancelled.
    approve:
      # Insurance covers health and weather. The call does not carry the reason, so a person checks it.
      claims-desk: not free_to_cancel
    after: *remember

  send_certificate:
    args: {user_id: str, amount: int}
    require:
      eligible:
        check: >-
          profile(args.user_id).membership != "regular"
          or any(r.user_id == args.user_id and (r.insurance == "yes" or r.cabin == "business")
                 for r in reservations.values())
        say: Compensation is for silver and gold members, insured trips and business class.
      amount:
        check: >-
          0 < args.amount <= 500
          and any(args.amount == 100 * len(r.passengers) or (changed and args.amount == 50 * len(r.passengers))
                  for r in reservations.values() if r.user_id == args.user_id)
        say: >-
          Give $100 a passenger for a cancelled flight. For a delay give $50 a passenger,
          and only after the reservation has been changed or cancelled.
      once:
        check: not called(send_certificate)
        say: A conversation earns one certificate at most.

prove:
  compensation-is-capped:
    always: total(send_certificate.amount) <= 500
  at-most-five-passengers:
    whenever: book_reservation
    always: len(args.passengers) <= 5
  bags-are-never-removed:
    whenever: update_reservation_baggages
    always: args.total_baggages >= trip.total_baggages
  agent-never-changes-party-size:
    whenever: update_reservation_passengers
    always: approved("supervisor") or len(args.passengers) == len(trip.passengers)
  no-blind-cancellation:
    whenever: cancel_reservation
    always: seen and trip.status != "cancelled"
  late-cancellations-are-insured-and-checked:
    whenever: cancel_reservation
    always: free_to_cancel or (trip.insurance == "yes" and approved("claims-desk"))
  can-cancel:
    possible: called(cancel_reservation)
