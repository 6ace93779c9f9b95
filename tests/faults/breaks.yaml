# Deliberate breaks, by source file. Each replaces `old`, which occurs once, by `new`, and one of `tests` must fail.
kernel/run.py:
  only the first reviewer's word counts:
    old: "                return decision.describe(question.role)\n"
    new: "                return decision.describe(question.role)\n            break\n"
    tests: faults/test_safeguards.py
  a guard's question about a result is skipped:
    old: "if result.review and (refusal := await self.review(result.review)):"
    new: "if result.review and (refusal := await self.review(result.review[1:])):"
    tests: runtime/test_guards.py
  a scope brings back a tool that its parent dropped:
    old: frozenset(filter(outer.allows, self._known(tools)))
    new: frozenset(self._known(tools))
    tests: kernel/test_run.py
  a scope's budget replaces those around it:
    old: (*outer.limits, Limit(budget)) if budget
    new: (Limit(budget),) if budget
    tests: kernel/test_run.py kernel/test_planning.py
  a read-only scope offers idempotent tools:
    old: if self._effects[name] == "read")
    new: if self._effects[name] != "write")
    tests: faults/test_safeguards.py
  a read-only scope brings back a read that was dropped:
    old: (self._specs if kept is None else kept)
    new: self._specs
    tests: faults/test_safeguards.py
gate/budgets.py:
  tokens in flight are not counted:
    old: taken + hold.tokens
    new: taken
    tests: kernel/test_budgets.py
  cost in flight is not counted:
    old: spent + hold.cost
    new: spent
    tests: kernel/test_budgets.py
gate/ledger.py:
  a write can be resolved while it is running:
    old: "and (write.doubt or not live):"
    new: "and True:"
    tests: runtime/test_crashes.py
  a cancellation of an earlier turn ends this one:
    old: "note.turn == self.turn and not self.stop"
    new: "note.turn <= self.turn and not self.stop"
    tests: faults/test_safeguards.py
  an approval outlives a change in its prediction:
    old: "        if call.predicted:\n            self.asks.pop(event.id, None)\n"
    new: ""
    tests: runtime/test_resilience.py
  an approval outlives a deploy that changes the arguments:
    old: self.calls[event.id], self.asks.pop(event.id, {})
    new: self.calls[event.id], self.asks.get(event.id, {})
    tests: faults/test_safeguards.py
  a fork inherits approvals:
    old: self.asks, self.stop = {}, None
    new: self.stop = None
    tests: faults/test_safeguards.py
  one person signs twice by changing case:
    old: return decision.by.strip().casefold() in signers
    new: return decision.by in signers
    tests: runtime/test_people.py
  a resolution settles a doubt that it was not given for:
    old: pending = f"d{self.seq}" if self.write.resolution else self.write.pending
    new: pending = self.write.pending
    tests: runtime/test_calls.py
  a step is charged again after a crash:
    old: "if event.id not in self.open:  #"
    new: "if True:  #"
    tests: runtime/test_crashes.py
kernel/scheduler.py:
  a race's losers go on:
    old: "            self._close_children(parent)\n            self._ready"
    new: "            self._ready"
    tests: kernel/test_run.py
  a race is won by an error:
    old: "if fork.race and not child.ending.error:"
    new: "if fork.race:"
    tests: faults/test_safeguards.py
runtime/engine/calls.py:
  a write takes shared state as a reader:
    old: "async with session.shared_turn(write):"
    new: "async with session.shared_turn(False):"
    tests: runtime/test_shared.py
  the rules are not checked again after a wait for the rate limit:
    old: "        now = authorise(session, call)\n"
    new: "        now = session.check_time() if waited else authorise(session, call)\n"
    tests: faults/test_safeguards.py
  a read's error is not judged again:
    old: "now = authorise(session, call, result.value)"
    new: "now = authorise(session, call, result.value) if result.ok else session.check_time()"
    tests: runtime/test_calls.py
  a read-only scope lets an inner agent make idempotent calls:
    old: if effect != "read" and scope.read_only
    new: if effect == "write" and scope.read_only
    tests: faults/test_safeguards.py
  idempotent calls overlap:
    old: session.setup.effects.get(call.tool, "read") != "read"
    new: session.setup.effects.get(call.tool, "read") == "write"
    tests: runtime/test_calls.py runtime/test_crashes.py
  a read is not judged again when it returns:
    old: now = authorise(session, call, result.value)
    new: now = session.check_time()
    tests: runtime/test_calls.py
  a posted cancellation does not stop a write:
    old: "session.read_inbox()  # a cancellation"
    new: "pass  # a cancellation"
    tests: runtime/test_people.py
  a frame's boundary shares its turn:
    old: "write = True  # it has the turn"
    new: "pass  # it has the turn"
    tests: runtime/test_frames.py
  a degraded run can still write:
    old: and session.ledger.degraded and not scope.undoing
    new: and session.ledger.degraded and scope.undoing
    tests: runtime/test_resilience.py
runtime/engine/admission.py:
  a tool outside the scope can be called by name:
    old: "if scope.allows(call.tool) else None"
    new: "if scope.allows(call.tool) or not scope.limits else None"
    tests: kernel/test_run.py kernel/test_planning.py
  one approval stands for every role:
    old: "if roles or _edit(session, call):"
    new: "if len(roles) == len(decisions) or _edit(session, call):"
    tests: runtime/test_people.py
  a dry run ignores denials:
    old: if ruling.breaches and session.mode != "shadow"
    new: if ruling.breaches and session.mode == "enforce"
    tests: runtime/test_modes.py
runtime/engine/session.py:
  an approval that was given never expires:
    old: isinstance(ask.decision, Approve | None)
    new: ask.decision is None
    tests: runtime/test_people.py
runtime/engine/writes.py:
  a write that a guard withheld is not counted:
    old: "result.value if refusal else None, unapplied=bool(breaches)"
    new: "result.value if refusal else None, unapplied=bool(breaches or refusal)"
    tests: runtime/test_guards.py
  a hook overrules the person who resolved a doubt:
    old: "if write.resolution is None:  #"
    new: "if True:  #"
    tests: faults/test_safeguards.py
  a write is reconciled while its thread runs:
    old: "if is_running(thread_key(session, call)):  #"
    new: "if False:  #"
    tests: runtime/test_calls.py
  an intent is not flushed:
    old: session.append(intent, at=now, durable=True)
    new: session.append(intent, at=now)
    tests: runtime/test_crashes.py
  a write that became idempotent in a deploy is repeated:
    old: call.admitted.effect == session.setup.effects.get(call.tool) == "idempotent"
    new: session.setup.effects.get(call.tool) == "idempotent"
    tests: faults/test_safeguards.py
  a write does not mark shared state as held:
    old: shared.publish(held=True)
    new: shared.publish()
    tests: runtime/test_shared.py
  a retry's refusal speaks for the attempt before the crash:
    old: args, tried=True)
    new: args, tried=False)
    tests: faults/test_safeguards.py
runtime/engine/log.py:
  a run's time can fall behind that of shared state:
    old: "if now >= self.ledger.at and now >= self.earliest:"
    new: "if now >= self.ledger.at:"
    tests: faults/test_safeguards.py
  a write's `after` sees the time of its result:
    old: "at if call.admitted.effect == \"read\" else call.admitted_at"
    new: "at"
    tests: faults/test_safeguards.py
  a lone run writes before its intent is committed:
    old: "could share the commit\n                batch.flush()"
    new: "could share the commit\n                batch.schedule()"
    tests: runtime/test_crashes.py
  a lone run writes though its commit failed:
    old: "could share the commit\n                batch.flush()"
    new: "could share the commit\n                return batch.flush()"
    tests: faults/test_safeguards.py
  a run in a crowd writes before its intent is committed:
    old: "                await batch.flushed()"
    new: "                may_block or await batch.flushed()"
    tests: faults/test_safeguards.py
  another run's event makes a group commit unflushed:
    old: batch.durable |= durable
    new: batch.durable = durable
    tests: faults/test_safeguards.py
  a lease is not confirmed before a write:
    old: self.store.confirm(self.locks)
    new: pass
    tests: journal/test_postgres.py::test_a_pause_between_the_intent_and_the_write_is_noticed
journal/postgres/store.py:
  a commit is fenced by the run's lease alone, and not by that on shared state:
    old: else [], _leases(each.locks))
    new: else [], _leases(each.locks)[:1])
    tests: journal/test_postgres.py::test_after_a_lost_lease_neither_the_run_nor_shared_state_grows
journal/postgres/leases.py:
  a lease is trusted after the clock went back:
    old: abs(time.time() - lease.renewed)
    new: time.time() - lease.renewed
    tests: journal/test_postgres.py::test_a_pause_between_the_intent_and_the_write_is_noticed
runtime/frames.py:
  a branch outside the open frame can call:
    old: scope.frame == self.top else
    new: scope.frame in ("", self.top) else
    tests: runtime/test_frames.py
  a frame two deep brings back a dropped tool:
    old: dropped = here.dropped | {
    new: dropped = {
    tests: runtime/test_frames.py
  a denied entry or return moves the stack:
    old: if call.result and call.result.happened else 0
    new: if call.result else 0
    tests: runtime/test_frames.py
runtime/engine/guards.py:
  a best so far is shown though a guard would ask:
    old: elif verdict is not None and verdict.action != "warn"
    new: elif verdict is not None and verdict.action == "deny"
    tests: kernel/test_planning.py
  a best so far is shown though its guard broke:
    old: "                raise\n            return Checked(objection=guard.name)"
    new: "                raise"
    tests: faults/test_safeguards.py
runtime/turns/runner.py:
  a new turn drops a write in doubt:
    old: "if ledger.write or (ledger.asks and"
    new: "if (ledger.asks and"
    tests: runtime/test_calls.py runtime/test_people.py
  a best so far that was never screened is shown:
    old: "        elif self._offer_needs_guards():\n            value = None\n"
    new: ""
    tests: faults/test_safeguards.py
  an outcome is handed over before it is flushed:
    old: self.log.append(stopped, durable=True)
    new: self.log.append(stopped)
    tests: faults/test_safeguards.py
runtime/effects.py:
  a read-only scope writes to memory:
    old: (scope.read_only or session.mode == "dry_run")
    new: session.mode == "dry_run"
    tests: kernel/test_planning.py
  an answer is judged while a lost race's write runs:
    old: "    await session.turns.take(write=False)  # waits for a write that a lost race left running"
    new: "    session.turns._readers += 1"
    tests: kernel/test_run.py runtime/test_agent.py
runtime/gate.py:
  a key gives its result to another actor:
    old: "if (call := session.ledger.calls.get(id)) and _asked(call) != asked"
    new: "if (call := session.ledger.calls.get(id)) and _asked(call)[:2] != asked[:2]"
    tests: faults/test_safeguards.py
  a key gives its result to other arguments:
    old: and _asked(call) != asked
    new: and call.tool != tool
    tests: runtime/test_gate.py
  a gate keeps folds that are ahead of its store:
    old: "if not session.log.failure:  #"
    new: "if True:  #"
    tests: faults/test_safeguards.py
  a cancelled caller's write can be repeated unasked:
    old: (earlier.owner != self._owner() or earlier.doubted)
    new: earlier.owner != self._owner()
    tests: faults/test_safeguards.py
tools/arguments.py:
  the fast path skips the check of types:
    old: " and list(map(type, map(named.get, args))) == kinds"
    new: ""
    tests: tools/test_arguments.py runtime/test_calls.py
  the fast path skips the check of values:
    old: is_simple and named == args and
    new: is_simple and
    tests: faults/test_safeguards.py
  the fast path takes nested arguments:
    old: _SIMPLE = frozenset([str,
    new: _SIMPLE = frozenset([list, dict, str,
    tests: tools/test_arguments.py runtime/test_calls.py
runtime/engine/execution.py:
  a retry skips a role that has become necessary:
    old: " and all(role in session.ledger.asks.get(call.id, ()) for role, _ in ruling.asks)"
    new: ""
    tests: faults/test_safeguards.py
  a retry goes on after a cancellation:
    old: "if session.ledger.stop and not scope.undoing:"
    new: "if False:"
    tests: faults/test_safeguards.py
runtime/engine/locks.py:
  reads overtake a write that waits:
    old: "if not self._queue and self._enter(write):"
    new: "if self._enter(write):"
    tests: runtime/test_calls.py
runtime/turns/delegation.py:
  an inner agent gets a tool that its caller dropped:
    old: "if outer.allows(name) or name not in outer.reach"
    new: "if outer.allows(name) or name in setup.offered"
    tests: runtime/test_delegation.py
