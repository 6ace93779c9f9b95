endstop: 1
name: two-factor

tools:
  send_otp:
    args: {username: str}
    require:
      role: actor == "phone"
      not-the-same-mistake:
        check: failures(send_otp, username=args.username) == 0
        say: The API has refused that username. It expects a full address, which here ends in @lab.local.
  add_code_field:
    effect: idempotent
    require:
      role: actor == "auth"
  test_login:
    effect: read
    require:
      role: actor == "qa"

finish:
  tested:
    check: called(test_login)
    say: No login test has passed.

prove:
  a-refused-username-is-never-sent-again:
    whenever: send_otp
    always: failures(send_otp, username=args.username) == 0
  can-finish:
    possible: called(send_otp) and called(test_login)
