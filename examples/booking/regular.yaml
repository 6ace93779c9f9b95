# One text and one flag are all that the rules keep.
endstop: 1
name: booking-regular

state:
  confirmed: str | None = None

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

prove:
  never-books-without-confirmation:
    whenever: book
    always: called(confirm, flight=args.flight)
  the-traveller-confirms:
    whenever: confirm
    always: approved("traveller")
  books-once:
    always: count(book) <= 1
  can-book:
    possible: called(book)
