# A search may open another search, for a nearby airport, to any depth. A confirmation lives and dies with its purchase.
endstop: 1
name: booking-context-free

tools:
  search_flights:
    effect: read
  check_calendar:
    effect: read
  confirm:
    args: {flight: str}
    approve:
      traveller: "True"
    after: confirmed = args.flight
  book:
    args: {flight: str}
    require:
      confirmed:
        check: args.flight == confirmed
        say: Call confirm for this flight first.
      once: not called(book)
    after: paid = True

frames:
  main:
    tools: [find_flight, purchase]
  find_flight:
    about: Find one flight to a city within a price. Gives its number, or null.
    instructions: >-
      Call search_flights, and choose a flight within the price on a day that is free.
      If there is none, you may call find_flight for a city nearby.
    tools: [search_flights, check_calendar, find_flight]
    enter:
      args: {city: str, most: int}
    leave:
      args: {flight: str | None}
  purchase:
    about: Have the traveller confirm a flight, and book it.
    instructions: Call confirm for the flight, then book.
    state:
      confirmed: str | None = None
      paid: bool = False
    tools: [confirm, book]
    enter:
      args: {flight: str}
    leave:
      args: {booked: bool}
      require:
        truthful: args.booked == paid

prove:
  never-books-without-confirmation:
    whenever: book
    always: called(confirm, flight=args.flight)
  the-traveller-confirms:
    whenever: confirm
    always: approved("traveller")
  books-once:
    always: count(book) <= 1
  reports-only-real-bookings:
    whenever: leave_purchase
    always: not args.booked or called(book)
  can-book:
    possible: called(book) and frame == "main"
