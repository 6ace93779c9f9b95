"""Faults that need no property to name them. Each is either proved, or shown by a run that the real gate confirms."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from endstop.policy import Policy
from endstop.policy.ir import Expr, Rule, ToolRules, covers
from endstop.proof.abstraction import Region, abstractions, explore, finishes
from endstop.proof.example_runs import Replay, Story
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import expressions, test
from endstop.proof.prover import Prover
from endstop.proof.report import Finding
from endstop.proof.smt.encoder import Scope
from endstop.proof.smt.terms import TRUE, Term, and_, not_
from endstop.proof.solver import Deadline
from endstop.proof.step import Step
from endstop.proof.summaries import explore_frames, frame_abstractions

_PATIENCE = 1.0  # CPU seconds for each dear method
_FAULT_DEPTH = 8
_Section = Literal["require", "approve", "ensure", "finish"]
_Judge = Callable[[Replay], bool]


def gate_reads(tool: ToolRules) -> tuple[Expr, ...]:
    return tuple(rule.check for rule in (*tool.require, *tool.approve))


def _confirmation(policy: Policy, judge: _Judge, ending: str) -> Callable[[Story], Story | None]:
    def confirm(story: Story) -> Story | None:
        replay = story.replay(policy)
        return replace(replay.story, ending=ending) if replay and judge(replay) else None

    return confirm


def find_faults(written: Policy, prover: Prover, deadline: Deadline) -> list[Finding]:
    """Look for dead tools, rules that never fail or cannot be evaluated, halts and dead ends.

    `written` is the prover's policy as it was loaded.
    """
    policy = prover.policy
    named = [name for name, tool in policy.tools.items() if tool.listed and name in (*written.tools, *written.patterns)]
    alive = {name: _dispatch(written, tool) for name, tool in policy.tools.items()}
    endings = {rule: _meeting(written, rule) for rule in policy.finish}
    ending = Goal(finishes, tuple(rule.check for rule in policy.finish), confirm=_passing(written), needs_story=False)
    everything = [*(expr for tool in policy.tools.values() for expr in expressions(tool)), *ending.reads]
    wanted = [*alive.values(), *endings.values(), ending]
    prover.search.run(wanted, deadline.share(0.3).within(_PATIENCE), 0)  # most tools can be called at once
    prover.learn(everything, deadline.share(0.2).within(_PATIENCE), "light")
    prover.settle(wanted, deadline, _PATIENCE)

    dead = [name for name, goal in alive.items() if goal.reachable is False]
    found = [
        Finding("dead-tool", name, f"No run can ever call {name}.", policy.tools[name].line)
        for name in named
        if name in dead
    ]
    for claim in policy.properties:
        if claim.whenever and all(name in dead for name in policy.tools if covers(claim.whenever, name)):
            message = f"{claim.name} holds only because {claim.whenever} is never called."
            found.append(Finding("vacuous", claim.name, message, claim.line, path=claim.path))
    for rule in (rule for rule, goal in endings.items() if goal.reachable is False):
        message = f"No run can meet the finish rule {rule.name}, so none can finish."
        found.append(Finding("cannot-finish", f"finish.{rule.name}", message, rule.line, path=rule.path))
    if ending.reachable is False and all(goal.reachable is not False for goal in endings.values()):
        found.append(Finding("cannot-finish", "finish", "No run can meet all the finish rules at once."))
    for name in (name for name in named if alive[name].reachable is None):
        message = f"No run that calls {name} was found, and no proof that there is none."
        found.append(Finding("unsettled", name, message, policy.tools[name].line))
    if policy.finish and ending.reachable is not False:
        found += _dead_ends(written, prover, ending, deadline)
    return found + _rule_faults(
        written, prover, [tool for tool in policy.tools.values() if tool.name not in dead], deadline
    )


def _passing(policy: Policy) -> Callable[[Story], Story | None]:
    return _confirmation(policy, lambda replay: not replay.ruling().breaches, "")


def _dispatch(policy: Policy, tool: ToolRules) -> Goal:
    def admitted(step: Step) -> Term:
        return step.call(tool.name).admitted

    return Goal(admitted, gate_reads(tool), tool.name, confirm=_passing(policy), needs_story=False)


def _meeting(policy: Policy, rule: Rule) -> Goal:
    def holds(step: Step) -> Term:
        return step.system.encoder.holds(rule.check, step.scope)

    confirm = _confirmation(policy, lambda replay: bool(replay.value(rule.check)), "")
    return Goal(holds, (rule.check,), confirm=confirm, needs_story=False)


def _rule_faults(written: Policy, prover: Prover, tools: list[ToolRules], deadline: Deadline) -> list[Finding]:
    policy = prover.policy
    rules: list[tuple[ToolRules | None, _Section, Rule]] = [(None, "finish", rule) for rule in policy.finish]
    for tool in tools:
        sections: dict[_Section, tuple[Rule, ...]] = {"require": tool.require, "approve": tool.approve}
        sections["ensure"] = tool.ensure
        rules += [(tool, name, rule) for name, group in sections.items() for rule in group]
    rules = [each for each in rules if each[2].line and not each[2].limit]  # nobody wrote the others
    idle = dict(_never_fails(*each) for each in rules if not each[2].path)  # a baseline is for other policies too
    shown = dict(_cannot_evaluate(written, *each) for each in rules)
    shown |= dict(_halts(written, tool) for tool in tools if tool.effect != "read" and (tool.ensure or tool.after))
    prover.invariants.rule_out([*idle, *shown], deadline.within(_PATIENCE), patience=0.05)
    prover.search.run(list(shown), deadline.within(2 * _PATIENCE), _FAULT_DEPTH)
    # A rule under a pattern or `every` stands in many tools. It is idle only if it is so in all, and is reported once.
    needed = {_origin(finding) for goal, finding in idle.items() if goal.reachable is not False}
    found = [finding for finding in idle.values() if _origin(finding) not in needed]
    found += [replace(finding, story=goal.story) for goal, finding in shown.items() if goal.story]
    return list({_origin(finding): finding for finding in reversed(found)}.values())[::-1]


def _origin(finding: Finding) -> tuple[object, ...]:
    name = finding.subject if finding.kind == "can-halt" else finding.subject.rpartition(".")[2]
    return finding.kind, finding.path, finding.line, name


def _reached(step: Step, tool: ToolRules | None, section: _Section) -> tuple[Term, Scope]:
    """Whether the gate gets as far as a section, and what its rules then see."""
    if tool is None:
        return TRUE, step.scope
    call = step.call(tool.name)
    if section == "ensure":
        return call.returned, call.result_scope
    return TRUE if section == "require" else call.required, call.scope


def _never_fails(tool: ToolRules | None, section: _Section, rule: Rule) -> tuple[Goal, Finding]:
    def matters(step: Step) -> Term:
        reached, scope = _reached(step, tool, section)
        check = test("not", rule.check) if section == "approve" else rule.check
        return and_(reached, not_(step.system.encoder.holds(check, scope)))

    subject = f"{tool.name if tool else 'finish'}.{rule.name}"
    message = f"{rule.name} is never asked to approve {tool and tool.name}." if section == "approve" else ""
    finding = Finding("never-fails", subject, message or f"The rule {subject} can never fail.", rule.line)
    return Goal(matters, (rule.check,), tool.name if tool else "", confirm=lambda _: None), finding


def _cannot_evaluate(policy: Policy, tool: ToolRules | None, section: _Section, rule: Rule) -> tuple[Goal, Finding]:
    """Look for a call on which a rule cannot be evaluated.

    Only where the other `require` rules hold: one that leans on another for its meaning is no fault.
    """
    others = [each.check for each in tool.require if each is not rule] if tool else []

    def fails(step: Step) -> Term:
        encoder, (reached, scope) = step.system.encoder, _reached(step, tool, section)
        broken = encoder.encode(rule.check, scope).fails
        admitted = [encoder.holds(each, step.call(tool.name).scope) for each in others if tool]
        return and_(reached, *admitted, broken, *encoder.texts.well_formed)

    def judge(replay: Replay) -> bool:
        return all(map(replay.value, others)) and replay.value(rule.check, of_result=section == "ensure") is None

    subject = f"{tool.name if tool else 'finish'}.{rule.name}"
    confirm = _confirmation(policy, judge, f"This cannot be evaluated: {rule.text}")
    reads = (rule.check, *(gate_reads(tool) if tool else ()))
    goal = Goal(
        fails,
        reads,
        tool.name if tool else "",
        confirm=confirm,
        outcome="refused" if section == "ensure" else "dispatched",
    )
    message = f"The rule {subject} can fail to evaluate, which denies without saying what is wrong."
    return goal, Finding("cannot-evaluate", subject, message, rule.line, path=rule.path)


def _halts(policy: Policy, tool: ToolRules) -> tuple[Goal, Finding]:
    def refused(step: Step) -> Term:
        return and_(step.call(tool.name).returned, not_(step.call(tool.name).accepted))

    def judge(replay: Replay) -> bool:
        return not replay.ruling().breaches and bool(replay.refusal())

    confirm = _confirmation(policy, judge, "The call has happened, but `ensure` or `after` fails, so the run halts.")
    message = f"{tool.name} can halt the run after it has happened. The state, and so each proof, leaves that call out."
    goal = Goal(refused, tuple(expressions(tool)), tool.name, confirm=confirm, outcome="refused")
    return goal, Finding("can-halt", tool.name, message, tool.line)


def _dead_ends(written: Policy, prover: Prover, ending: Goal, deadline: Deadline) -> Iterator[Finding]:
    policy, goal = prover.policy, None
    listing = explore_frames if policy.frames else explore
    for atoms, transitions in (frame_abstractions if policy.frames else abstractions)(policy, ending.reads):
        if (diagram := listing(prover.invariants, atoms, transitions, deadline.within(2 * _PATIENCE))) is None:
            break
        if stuck := diagram.stuck():
            goal = _entering(written, Region(atoms, stuck))
            prover.search.run([goal], deadline.within(_PATIENCE))
            prover.summarise([goal], deadline, lambda: deadline.within(_PATIENCE))
            if goal.story:
                yield Finding(
                    "dead-end", "finish", "A run can reach a state from which it can never finish.", 0, goal.story
                )
                return
    if diagram is None or goal:
        yield Finding("unsettled", "finish", "The search for dead ends ran out of time, or of room for states.")


def _entering(policy: Policy, region: Region) -> Goal:
    def judge(replay: Replay) -> bool:
        return sum(bool(replay.value(atom)) << at for at, atom in enumerate(region.atoms)) in region.nodes

    confirm = _confirmation(policy, judge, "From here no calls can make the finish rules hold.")
    return Goal(lambda step: region.everywhere(step.system, step.state), tuple(region.atoms), confirm=confirm)
