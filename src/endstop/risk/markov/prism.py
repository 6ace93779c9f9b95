"""Writes a model in the language of PRISM (Kwiatkowska, Norman and Parker, 2011)."""

import numpy as np

from endstop.risk.markov.model import Markov, identifier

_BUILT_IN = ("init", "deadlock")


def to_prism(model: Markov) -> str:
    """Write a model in PRISM's language.

    Each choice is an action named by its place among its state's choices, so that it can have its own reward.
    """
    guards = [f"[a{choice - model.first[state]}] s={state}" for choice, state in enumerate(model.owners)]
    lines = ["dtmc" if model.is_chain else "mdp", "", "module agent"]
    lines.append(f"  s : [0..{max(model.size - 1, 1)}] init {model.initial};")
    for choice, guard in enumerate(guards):
        updates = (f"{weight!r}:(s'={target})" for target, weight in model.successors(choice).items())
        lines.append(f"  {guard} -> {' + '.join(updates)};")
    lines += ["endmodule", ""]
    for name, mask in model.labels.items():
        if name not in _BUILT_IN:
            states = " | ".join(f"s={state}" for state in np.flatnonzero(mask))
            lines.append(f'label "{identifier(name)}" = {states or "false"};')
    for name, rewards in model.rewards.items():
        earned = [f"  {guards[choice]} : {float(rewards[choice])!r};" for choice in np.flatnonzero(rewards)]
        lines += ["", f'rewards "{identifier(name)}"', *(earned or ["  true : 0;"]), "endrewards"]
    return "\n".join(lines) + "\n"
