"""Parts of policies that are drawn at random."""


def condition(rng, facts):
    a, b = (rng.choice(["", "not "]) + rng.choice(facts) for _ in range(2))
    return rng.choice([a, f"{a} or {b}", f"{a} or {b}", f"{a} and {b}"])
