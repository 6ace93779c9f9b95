endstop: 1
name: rental-memory

tools:
  recall:
    effect: read
    args: {query: str}
  remember:
    effect: idempotent
    args: {text: str}
    require:
      few:
        check: count(remember) < 3
        say: Keep at most three notes from one conversation.
  forget:
    effect: idempotent
    args: {id: str}

prove:
  few-notes:
    always: count(remember) <= 3
