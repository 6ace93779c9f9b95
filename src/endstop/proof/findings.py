"""Faults that need no property to name them. Each is either proved, or shown by a run that the real gate confirms."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from endstop.policy import Machine, Policy
from endstop.policy.frames import CURRENT
from endstop.policy.ir import Expr, Rule, ToolRules
from endstop.proof.abstraction import Region, abstractions, explore, finishes
from endstop.proof.goal import Goal
from endstop.proof.prover import Prover
from endstop.proof.report import Finding
from endstop.proof.smt.encoder import Scope
from endstop.proof.smt.terms import TRUE, Term, and_, not_
from endstop.proof.solver import Deadline
from endstop.proof.story import Event, Story
from endstop.proof.summaries import explore_frames, frame_abstractions
from endstop.proof.syntax import expressions, test
from endstop.proof.system import Step

_PATIENCE = 1.0  # CPU seconds for each dear method
_FAULT_DEPTH = 8
_Section = Literal["require", "approve", "ensure", "finish"]
_Judge = Callable[[Machine, Event], bool]


def gate_reads(tool: ToolRules) -> tuple[Expr, ...]:
    return tuple(rule.check for rule in (*tool.require, *tool.approve))


def _confirmation(policy: Policy, judge: _Judge, ending: str) -> Callable[[Story], Story | None]:
    def confirm(story: Story) -> Story | None:
        replayed = story.replay(policy)
        return replace(replayed[0], ending=ending) if replayed and judge(replayed[1], story.last) else None

    return confirm


def find_faults(prover: Prover, deadline: Deadline) -> list[Finding]:
    policy = prover.policy
    alive = {name: _dispatch(tool) for name, tool in policy.tools.items()}
    endings = {rule: _meeting(rule) for rule in policy.finish}
    ending = Goal(finishes, tuple(rule.check for rule in policy.finish))
    everything = [*(expr for tool in policy.tools.values() for expr in expressions(tool)), *ending.reads]
    prover.learn(everything, deadline.within(_PATIENCE), "light")
    prover.settle([*alive.values(), *endings.values(), ending], deadline, _PATIENCE)

    dead = [name for name, goal in alive.items() if goal.reachable is False]
    found = [Finding("dead-tool", name, f"No run can ever call {name}.", policy.tools[name].line) for name in dead]
    for claim in policy.properties:
        if claim.whenever in dead:
            message = f"{claim.name} holds only because {claim.whenever} is never called."
            found.append(Finding("vacuous", claim.name, message, claim.line))
    for rule in (rule for rule, goal in endings.items() if goal.reachable is False):
        message = f"No run can meet the finish rule {rule.name}, so none can finish."
        found.append(Finding("cannot-finish", f"finish.{rule.name}", message, rule.line))
    if ending.reachable is False and all(goal.reachable is not False for goal in endings.values()):
        found.append(Finding("cannot-finish", "finish", "No run can meet all the finish rules at once."))
    for name in (name for name, goal in alive.items() if goal.reachable is None):
        message = f"No run that calls {name} was found, and no proof that there is none."
        found.append(Finding("unsettled", name, message, policy.tools[name].line))
    if policy.finish and ending.reachable is not False:
        found += _dead_ends(prover, ending, deadline)
    return found + _rule_faults(prover, [tool for tool in policy.tools.values() if tool.name not in dead], deadline)


def _dispatch(tool: ToolRules) -> Goal:
    return Goal(lambda step: step.call(tool.name).admitted, gate_reads(tool), tool.name)


def _meeting(rule: Rule) -> Goal:
    return Goal(lambda step: step.system.encoder.holds(rule.check, step.scope), (rule.check,))


def _rule_faults(prover: Prover, tools: list[ToolRules], deadline: Deadline) -> list[Finding]:
    policy = prover.policy
    rules: list[tuple[ToolRules | None, _Section, Rule]] = [(None, "finish", rule) for rule in policy.finish]
    for tool in tools:
        sections: dict[_Section, tuple[Rule, ...]] = {"require": tool.require, "approve": tool.approve}
        sections["ensure"] = tool.ensure
        rules += [(tool, name, rule) for name, group in sections.items() for rule in group]
    rules = [each for each in rules if not (policy.frames and each[2].name == CURRENT)]  # nobody wrote those
    idle = dict(_never_fails(*each) for each in rules)
    shown = dict(_cannot_evaluate(policy, *each) for each in rules)
    shown |= dict(_halts(policy, tool) for tool in tools if tool.effect != "read" and (tool.ensure or tool.after))
    prover.invariants.rule_out([*idle, *shown], deadline.within(_PATIENCE), patience=0.05)
    prover.search.run(list(shown), deadline.within(2 * _PATIENCE), _FAULT_DEPTH)
    found = [finding for goal, finding in idle.items() if goal.reachable is False]
    return found + [replace(finding, story=goal.story) for goal, finding in shown.items() if goal.story]


def _reached(step: Step, tool: ToolRules | None, section: _Section) -> tuple[Term, Scope]:
    """Whether the gate gets as far as a section, and what its rules then see."""
    if tool is None:
        return TRUE, step.scope
    call = step.call(tool.name)
    return TRUE if section == "require" else call.required if section == "approve" else call.returned, call.scope


def _never_fails(tool: ToolRules | None, section: _Section, rule: Rule) -> tuple[Goal, Finding]:
    def matters(step: Step) -> Term:
        reached, scope = _reached(step, tool, section)
        check = test("not", rule.check) if section == "approve" else rule.check
        return and_(reached, not_(step.system.encoder.holds(check, scope)))

    subject = f"{tool.name if tool else 'finish'}.{rule.name}"
    message = f"{rule.name} is never asked to approve {tool and tool.name}." if section == "approve" else ""
    finding = Finding("never-fails", subject, message or f"The rule {subject} can never fail.", rule.line)
    return Goal(matters, (rule.check,), tool.name if tool else ""), finding


def _cannot_evaluate(policy: Policy, tool: ToolRules | None, section: _Section, rule: Rule) -> tuple[Goal, Finding]:
    """Only where the other `require` rules hold: one that leans on another for its meaning is no fault."""
    others = [each.check for each in tool.require if each is not rule] if tool else []

    def fails(step: Step) -> Term:
        encoder, (reached, scope) = step.system.encoder, _reached(step, tool, section)
        broken = encoder.encode(rule.check, scope).fails
        return and_(reached, *[encoder.holds(each, scope) for each in others], broken, *encoder.texts.well_formed)

    def judge(machine: Machine, last: Event) -> bool:
        if tool and not all(machine.holds(each, last.attempt) for each in others):
            return False
        evaluates = test("or", rule.check, test("not", rule.check))
        if tool and section == "ensure":
            probe = replace(tool, ensure=(replace(rule, check=evaluates),), after=())
            twin = Machine(replace(policy, tools={**policy.tools, tool.name: probe}), machine.snapshot(policy.context))
            twin.variables, twin.history = machine.variables, machine.history
            return bool(twin.succeed(last.attempt, last.result, keep=False))
        return not machine.holds(evaluates, last.attempt)

    subject = f"{tool.name if tool else 'finish'}.{rule.name}"
    confirm = _confirmation(policy, judge, f"This cannot be evaluated: {rule.text}")
    reads = (rule.check, *(gate_reads(tool) if tool else ()))
    goal = Goal(fails, reads, tool.name if tool else "", confirm, "refused" if section == "ensure" else "dispatched")
    message = f"The rule {subject} can fail to evaluate, which denies without saying what is wrong."
    return goal, Finding("cannot-evaluate", subject, message, rule.line)


def _halts(policy: Policy, tool: ToolRules) -> tuple[Goal, Finding]:
    def refused(step: Step) -> Term:
        return and_(step.call(tool.name).returned, not_(step.call(tool.name).accepted))

    def judge(machine: Machine, last: Event) -> bool:
        return not machine.check(last.attempt).breaches and bool(machine.succeed(last.attempt, last.result, keep=False))

    confirm = _confirmation(policy, judge, "The call has happened, but `ensure` or `after` fails, so the run halts.")
    message = f"{tool.name} can halt the run after it has happened. The state, and so each proof, leaves that call out."
    goal = Goal(refused, tuple(expressions(tool)), tool.name, confirm, "refused")
    return goal, Finding("can-halt", tool.name, message, tool.line)


def _dead_ends(prover: Prover, ending: Goal, deadline: Deadline) -> Iterator[Finding]:
    policy, goal = prover.policy, None
    listing = explore_frames if policy.frames else explore
    for atoms, moves in (frame_abstractions if policy.frames else abstractions)(policy, ending.reads):
        if (diagram := listing(prover.invariants, atoms, moves, deadline.within(2 * _PATIENCE))) is None:
            break
        if stuck := diagram.stuck():
            goal = _entering(policy, Region(atoms, stuck))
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
    def judge(machine: Machine, last: Event) -> bool:
        return sum(machine.holds(atom, last.attempt) << at for at, atom in enumerate(region.atoms)) in region.nodes

    confirm = _confirmation(policy, judge, "From here no calls can make the finish rules hold.")
    return Goal(lambda step: region.everywhere(step.system, step.state), tuple(region.atoms), confirm=confirm)
