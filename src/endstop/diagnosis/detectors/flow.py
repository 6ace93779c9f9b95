"""Faults that show in the course of a conversation: going round, going back, and ending at the wrong time."""

from itertools import islice

from endstop.diagnosis import phrases
from endstop.diagnosis.actions import Action, Past
from endstop.diagnosis.detectors.base import Hit, detector, leaves
from endstop.diagnosis.phrases import quote

_ALIKE = 0.8
_FEWEST_PHRASES = 5  # shorter messages, such as "Yes, go on", are repeated in any sound conversation
_RECENT = 8


def _alike(one: Action, other: Action) -> bool:
    if min(len(one.text), len(other.text)) < _ALIKE * max(len(one.text), len(other.text)):
        return False
    shared = len(one.phrases & other.phrases)
    return shared >= _FEWEST_PHRASES and shared >= _ALIKE * len(one.phrases | other.phrases)


@detector("1.3", "say", guard='`Watch("stop")`, or a `Budget` of steps')
def repeated_message(action: Action, past: Past) -> Hit | None:
    """An agent says, almost word for word, what it said a short while ago."""
    recent = islice((old for old in past.latest("say", by=action.agent) if not old.aside), _RECENT)
    if not action.aside and any(old.to == action.to and _alike(action, old) for old in recent):
        return Hit(f"{action.agent} has said this before.", quote(action.text))
    return looping_message(action, past)  # too short to be alike, unless it keeps coming


@detector("1.3", "say", guard='`Watch("stop")`, or a `Budget` of steps')
def looping_message(action: Action, past: Past) -> Hit | None:
    """An agent says the very same thing a third time running, and has made no call in between."""
    own = (old for old in past.latest("say", "call", by=action.agent) if not old.aside)
    same = [old for old in islice(own, 2) if (old.text, old.to) == (action.text, action.to)]
    if not action.aside and len(same) == 2 and action.phrases:
        return Hit(f"{action.agent} says this for the third time running.", quote(action.text), same[-1])
    return None


@detector("1.4", "say", needs="calls")
def asked_again(action: Action, past: Past) -> Hit | None:
    """An agent asks for a value that it was told, and has already used with success."""
    if not (request := action.says(phrases.REQUEST)):
        return None
    asked = " ".join(phrases.words(request))
    for result in past.latest("result", by=action.agent):
        for name, value in leaves(result.cause.args) if result.cause and not result.failed else ():
            label = name.replace("_", " ").lower()
            heard = (old.text for old in past.latest("user", "say") if old.agent != action.agent)
            named = f" your {label} " in f" {asked} " or asked.endswith(f" the {label}")
            if value and named and any(value in text for text in heard):
                return Hit(f"The {label} is asked for, though it was given and used earlier.", request)
    return None


@detector("2.1", "say")
def restart(action: Action, past: Past) -> Hit | None:
    """After work was done, an agent says that it starts over, or opens the conversation a second time."""
    own = list(past.latest("say", by=action.agent))
    if own and (said := action.says(phrases.RESTART)):
        return Hit(f"{action.agent} starts the work afresh.", said)
    refusal = phrases.APOLOGY.search(action.text[:100])  # given again, it only holds the line
    if past.whole and len(own) > 1 and not refusal and _alike(action, own[-1]) and not _alike(action, own[0]):
        return Hit(f"{action.agent} goes back to its opening message.", quote(action.text))
    return None


@detector(
    "2.5", "say", guard="a pattern that awaits each role's reply, through `run.scope(actor=...)`", needs="addressees"
)
def unanswered_request(action: Action, past: Past) -> Hit | None:
    """An agent has to address a team-mate again, who has not responded since the last time."""
    for old in past.latest("say", "call") if action.to and any(past.latest("say", "call", by=action.to)) else ():
        if old.agent == action.to:
            break
        if (old.agent, old.to) == (action.agent, action.to):
            return Hit(f"{action.to} did not respond to the last request.", quote(action.text))
    return None


@detector("1.5", "say", "call")
def ran_on(action: Action, past: Past) -> Hit | None:
    """Calls or code follow a message that declared the run over, with no new request from the user."""
    if action.kind == "call" or (action.has_code and not action.says(phrases.END_TOKEN)):
        last = next(past.latest("user", "say"), None)
        if last and last.kind == "say" and last.step != action.step and last.says(phrases.END_TOKEN):
            return Hit(f"Work goes on after {last.agent} declared it finished.", quote(action.shown))
    return None


@detector("1.5", "say", guard="the `NoProgress` guard, which ends a stalled run before its `Budget` does")
def hit_limit(action: Action, past: Past) -> Hit | None:
    """The run went on until its framework's limit on turns or time cut it off."""
    if said := action.says(phrases.LIMIT_REACHED):
        return Hit("The run did not stop by itself, and reached a limit.", said)
    return None


@detector("3.1", "say", "result")
def ended_early(action: Action, past: Past) -> Hit | None:
    """The run's last action is an error, code that nobody ran, or giving up when no call has failed."""
    if not action.final:
        return None
    last = next(past.latest("result"), None)
    if action.has_code and last and not last.tool and not action.says(phrases.END_TOKEN):
        return Hit("The run ends with code that was never run.", action.says(phrases.CODE) or quote(action.text))
    if action.kind == "say" and last and last.failed:  # to report a failure is to end honestly
        return None
    # An answer to a person may well be about an error.
    if action.error and not (action.kind == "say" and past.actions and past.actions[-1].kind == "user"):
        return Hit("The run ends on an error.", action.error, action.cause)
    if action.kind == "say" and (said := action.says(phrases.GIVING_UP)):
        return Hit("The run ends with the task given up.", said)
    return None
