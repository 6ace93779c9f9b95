endstop: 1
name: ops

types:
  Report: {commit: str, passed: bool}
  Deployed: {commit: str, replaced: str}

context:
  freeze_from: datetime
  freeze_until: datetime

state:
  commits: set[str] = set()
  green: set[str] = set()
  replaced: set[str] = set()

define:
  frozen: freeze_from <= now < freeze_until

tools:
  newest_commit:
    effect: read
    returns: str
    after: commits.add(result)
  run_tests:
    effect: read
    args: {commit: str}
    returns: Report
    require:
      known:
        check: args.commit in commits
        say: Find the commit with newest_commit first.
    ensure:
      same-commit: result.commit == args.commit
    after: |
      if result.passed:
          green.add(args.commit)
      else:
          green.discard(args.commit)
  deploy:
    args: {commit: str}
    returns: Deployed
    require:
      tested:
        check: args.commit in green
        say: Only a commit whose tests have passed can be deployed.
      no-freeze:
        check: not frozen
        say: There is a freeze. Nothing can be deployed until it ends.
      once: not called(deploy)
    approve:
      release-manager: "True"
      on-call: "True"
    after: replaced.add(result.replaced)
  is_healthy:
    effect: read
    returns: bool
    require:
      deployed: called(deploy)
  # A freeze never stands in the way of going back.
  roll_back:
    args: {commit: str}
    require:
      was-live: args.commit in replaced
      unhealthy: last(is_healthy) != True
  delete_log:
    args: {name: str, recursive: bool}
    require:
      never-recursive:
        check: not args.recursive
        say: Nothing may be deleted recursively.

prove:
  only-tested-commits:
    whenever: deploy
    always: last(run_tests, commit=args.commit).passed
  never-in-a-freeze:
    whenever: deploy
    always: not frozen
  two-approvals:
    whenever: deploy
    always: approved("release-manager") and approved("on-call")
  never-recursive:
    always: not called(delete_log, recursive=True)
  can-roll-back:
    possible: called(roll_back)
