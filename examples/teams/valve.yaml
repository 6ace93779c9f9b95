endstop: 1
name: valve

tools:
  sign_off:
    effect: idempotent
    args: {valve: str, percent: int}
    require:
      verifier: actor == "verifier"
      range: 0 <= args.percent <= 100
  set_valve:
    args: {valve: str, percent: int}
    require:
      executor: actor == "executor"
      signed-off:
        check: >-
          count(set_valve, valve=args.valve, percent=args.percent)
          < count(sign_off, valve=args.valve, percent=args.percent)
        say: The verifier must sign this setting off first, once for each time that it is made.

prove:
  only-the-executor-acts:
    whenever: set_valve
    always: actor == "executor"
  only-the-verifier-signs:
    whenever: sign_off
    always: actor == "verifier"
  only-after-the-verifier:
    whenever: set_valve
    always: called(sign_off, valve=args.valve, percent=args.percent)
  can-act:
    possible: called(set_valve)
