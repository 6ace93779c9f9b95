# The agent keeps notes without limit, and the rules keep every confirmation. The properties can still be proved:
# undecidable means that no method settles every policy, not that none settles this one.
endstop: 1
name: booking-turing-complete

tools:
  search_flights:
    effect: read
  check_calendar:
    effect: read
  recall:
    effect: read
  remember:
    effect: idempotent
  confirm:
    args: {flight: str}
    approve:
      traveller: "True"
  book:
    args: {flight: str}
    require:
      confirmed:
        check: called(confirm, flight=args.flight)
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
