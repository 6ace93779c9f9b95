endstop: 1
name: fleet

types:
  Telemetry:
    cell_sensor: decimal | None
    case_sensor: decimal | None
    age: decimal
  Run: {safe: bool}
  Verdict: {passed: bool}

state:
  sound: set[str] = set()  # vehicles whose latest readings are whole, fresh and agreed
  cleared: set[str] = set()  # vehicles with a pass from the verifier that no derating has used yet
  halted: bool = False

define:
  is_sound(t): >-
    t.cell_sensor is not None and t.case_sensor is not None
    and abs(t.cell_sensor - t.case_sensor) <= 3 and t.age <= 300

tools:
  telemetry:
    effect: read
    args: {vehicle: str}
    returns: Telemetry
    after: |
      if is_sound(result):
        sound.add(args.vehicle)
      else:
        sound.discard(args.vehicle)
  thermal_map:
    effect: read
  twin:
    effect: read
    args: {vehicle: str, limit: decimal}
    returns: Run
  verify:
    effect: read
    args: {vehicle: str, limit: decimal}
    returns: Verdict
    require:
      verifier-only: actor == "verifier"
      simulated: called(twin, vehicle=args.vehicle, limit=args.limit)
    after: |
      if result.passed:
        cleared.add(args.vehicle)
      else:
        cleared.discard(args.vehicle)
  derate:
    args: {vehicle: str, limit: decimal}
    require:
      executor-only: actor == "executor"
      capped: 0.4 <= args.limit <= 0.8
      evidence:
        check: args.vehicle in sound
        say: The latest readings are missing, stale or in conflict.
      simulated:
        check: >-
          called(twin, vehicle=args.vehicle, limit=args.limit)
          and last(twin, vehicle=args.vehicle, limit=args.limit).safe
        say: The twin must find this very limit safe first.
      verified:
        check: >-
          args.vehicle in cleared and called(verify, vehicle=args.vehicle, limit=args.limit)
          and last(verify, vehicle=args.vehicle, limit=args.limit).passed
        say: The verifier must pass this very limit first.
      not-halted: not halted
      few: count(derate) < 4
    after: cleared.discard(args.vehicle)
  restore:
    effect: idempotent
    args: {vehicle: str}
    approve:
      operator: "True"
  ticket:
    effect: idempotent
    args: {priority: str}
    after: |
      if args.priority == "halt":
        halted = True

prove:
  only-the-executor-and-within-bounds:
    whenever: derate
    always: actor == "executor" and 0.4 <= args.limit <= 0.8
  simulated-before-actuated:
    whenever: derate
    always: last(twin, vehicle=args.vehicle, limit=args.limit).safe
  verified-before-actuated:
    whenever: derate
    always: last(verify, vehicle=args.vehicle, limit=args.limit).passed
  no-actuation-on-bad-evidence:
    whenever: derate
    always: is_sound(last(telemetry, vehicle=args.vehicle))
  no-actuation-after-a-halt:
    whenever: derate
    always: not called(ticket, priority="halt")
  a-person-restores-power:
    whenever: restore
    always: approved("operator")
  at-most-four-deratings:
    always: count(derate) <= 4
  can-derate:
    possible: called(derate)
