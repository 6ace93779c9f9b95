"""Random expressions mean the same to the gate and to Z3."""

import random

import pytest
import z3

from endstop.policy import Machine
from endstop.policy.evaluate import FAILURES, Frame, compile_expr
from endstop.policy.regex import compile_pattern
from endstop.proof.smt.encoder import Encoder, Scope
from endstop.proof.smt.regex import literal, translate
from endstop.proof.smt.terms import and_, not_
from endstop.proof.smt.values import equal
from endstop.proof.solver import Deadline, Solver
from tests.support import policy

pytestmark = pytest.mark.heavy

VALUES = {
    "i: int": [-7, -1, 0, 1, 2],
    "d: decimal": [-0.5, 0, 0.1, 1, 2.5],
    "s: str": ["", "a", "ab", "Ab", "\\u{41}", "é"],
    "o: int | None": [None, 0, 2],
    "xs: list[int]": [[], [1], [2, 0, -1], [1, 1]],
    "ss: set[int]": [[], [1], [2, 0]],
    "m: dict[str, int]": [{}, {"a": 1}, {"b": 0, "ab": 2}],
    "w: datetime": ["2024-05-15T23:30:00-02:00", "2024-05-16T01:30:00Z", "9999-12-31T20:00:00"],
    "day: date": ["2024-05-15", "0001-01-01"],
}
# A capital stands for any expression of its row.
GRAMMAR = {
    "B": "I < I|D <= D|I == D|o == I|o is None|not B|B and B|B or B|I in L|D in ss|o in ss|S in m|S == S|S < S|S in S"
    "|S.startswith(S)|S.endswith(S)|matches(S, '[a-b]+')|L == L|ss <= {I, I}|ss - {I} == ss|m == {S: I}"
    "|any(x > I for x in L)|all(xs[x] > I for x in L)|any([xs[x] > 0 for x in L])|all(a <= b for a, b in zip(L, L))"
    "|T < T|T.date() == Y|Y - Y < hours(D)|T - T <= days(I)",
    "I": "i|2|o|-I|I + I|I - I|I * I|I // 2|I % 3|abs(I)|len(L)|len(S)|len(ss)|len(m)|L[I]|m[S]|sum(L)|min(L)|max(I, I)"
    "|I if B else I",
    "D": "d|0.1|I|D + D|D * D|min(D, D)",
    "S": "s|'a'|'ab'|S + S|S[I]|S[I:]|S[:I]|S.lower()",
    "L": "xs|[I, I]|L + L|L[I:I]|[x for x in ss]|[x for x in m.values()]|[x + I for x in L if x != I]"
    "|[y for x in L for y in [x, I]]|L if B else L",
    "T": "w|datetime('2024-05-16T01:30:00')|T + hours(D)|T - days(I)",
    "Y": "day|date('2024-05-16')|Y + hours(I)|Y - hours(I)",
}
LEAVES = {"B": "i > 0", "I": "i|1|o", "D": "d", "S": "s|'a'", "L": "xs", "T": "w", "Y": "day"}


PATHS = [
    "/", "/a", "/a/b", "/a/b/x.md", "/ab", "//a/./b/", "/a/../b", "/..", ".", "a", "a/b", "..", "../a", "../..",
    "a/../..", "", "~/a", "./~", "a\\..\\b", "/a/\n.md",
]  # fmt: skip
TEXT_VALUES = {
    "p: str": PATHS,
    "q: str": PATHS,
    "u: str": ["https://A.b/x/../y", "http://a.b:8/", "a.b", "https://x@a.b/", "file:///a/b"],
    "c: str": ["ls", "git push -f", "a | b > /a/b", "echo $(rm x)", "(", ""],
    "s: str": ["", "a\nb", "ab", "AB", "aİ", "\u212a", "ΑΣ", "a/B"],
    "w: datetime": ["2027-03-28T00:59:00Z", "2027-03-28T01:00:00Z", "2027-12-31T23:30:00-02:00", "9999-12-31T23:30:00"],
}
TEXT_GRAMMAR = {
    "B": "under(P, P)|under(P, P) == under(P, P)|under(p, '/a') == under(p, '/a/b')|under(P, '/')|under(P, 'a')|not B"
    "|B and B|B or B|glob(P, '/a/**') == under(p, '/a')|glob(P, '**/*.md')|glob(P, '/{a,ab}/[!c]')|glob(P, P)|P == P"
    "|P.startswith('/a/')|url(u).host == 'a.b'|url(u).port == 443|under(url(u).path, '/y')"
    "|any(x.program == 'rm' or not x.literal for x in commands(c))|len(commands(c)) == 2"
    "|all(under(y, P) for x in commands(c) for y in x.writes)|matches(S, 'a.*')|matches(S, '(?s)a.b')"
    "|matches(S, '(?-s).*b')|matches(S, 'a\\\\b.*')|matches(S, 'ai.')"
    "|S.endswith('k')|'ai' in S|S.endswith('ς')|len(S) == 2"
    "|local(w, Z).hour == 3|local(w, Z).weekday == 6|local(w, Z).date == date('2028-01-01')|local(w, Z).minute == 0",
    "P": "p|q|'/a'|'.'|path(P, P)|path(P, '/a')|path('b', q)|P.lower()",
    "S": "s|s.lower()",
    "Z": "'utc'",
}
TEXT_LEAVES = {"B": "under(p, q)", "P": "p|q", "S": "s|s.lower()", "Z": "'utc'"}
ZONES = ["UTC", "Europe/Berlin", "Asia/Kolkata"]


def expression(rng, kind, depth, grammar=GRAMMAR, leaves=LEAVES):
    form = rng.choice((grammar if depth else leaves)[kind].split("|")).replace("T01", "@01")
    return "".join(f"({expression(rng, c, depth - 1, grammar, leaves)})" if c in grammar else c for c in form).replace(
        "@", "T"
    )


def case(rng, text, values):
    declared = "".join(f"  {line}\n" for line in values)
    loaded = policy(f"context:\n{declared}finish:\n  rule: >-\n    ({text}) is None\n")
    machine = Machine(loaded, {line.partition(":")[0]: rng.choice(choices) for line, choices in values.items()})
    return text, loaded.finish[0].check.args[0], machine


def cases(seed, count):
    rng = random.Random(seed)
    return (case(rng, expression(rng, rng.choice("BBBIIDSL"), rng.choice([1, 2, 2])), VALUES) for _ in range(count))


def pinned(encoder, expr, machine):
    """Unknown values, and that they are the machine's."""
    used = {node.value for node in expr.walk() if node.op == "var"}
    kinds = {name: each.type for name, each in machine.policy.context.items() if name in used}
    scope = Scope({name: encoder.fresh(kind, name) for name, kind in kinds.items()})
    same = [equal(scope.variables[n], encoder.constant(machine.variables[n], kind)) for n, kind in kinds.items()]
    if "w" in kinds:
        same.append(scope.variables["w"].offset == encoder.constant(machine.variables["w"], kinds["w"]).offset)
    return scope, same


def gate_agrees(encoder, expr, scope, machine):
    value, fails = encoder.encode(expr, scope)
    try:
        expected = compile_expr(expr)(Frame(machine.variables, {}, {}, None, ""))
    except FAILURES:
        return fails
    return and_(not_(fails), equal(value, encoder.constant(expected, expr.type)))


def impossible(encoder, *conditions):
    return Solver(encoder).ask(Deadline.after(30).within(0.1), *conditions).impossible


@pytest.mark.parametrize("limit", [3, None])
def test_random_expressions_agree_between_the_gate_and_z3(limit):
    exact = 0
    for text, expr, machine in cases(seed=limit or 0, count=150):
        scope, same = pinned(encoder := Encoder(limit), expr, machine)
        agrees = gate_agrees(encoder, expr, scope, machine)
        assert not impossible(encoder, *same, agrees), f"Z3 rules out the gate's answer: {text} {machine.variables}"
        exact += impossible(encoder, *same, not_(agrees))
    # The rest is over-approximated: Z3 allows the gate's answer, and others too.
    assert exact >= (135 if limit else 105)


@pytest.mark.parametrize("limit", [4, 5, None])
def test_paths_urls_commands_and_local_times_agree_between_the_gate_and_z3(limit):
    rng, exact, count = random.Random(limit or 0), 0, 15 if limit == 4 else 80
    for _ in range(count):
        text = expression(rng, "B", rng.choice([1, 2]), TEXT_GRAMMAR, TEXT_LEAVES).replace("utc", rng.choice(ZONES))
        text, expr, machine = case(rng, text, TEXT_VALUES)
        scope, same = pinned(encoder := Encoder(limit), expr, machine)
        agrees = gate_agrees(encoder, expr, scope, machine)
        assert not impossible(encoder, *same, agrees), f"Z3 rules out the gate's answer: {text} {machine.variables}"
        # Once the gate's answers for these texts are stated, no other answer is left, and the facts allow those.
        encoder.paths.take([machine.variables["p"], machine.variables["q"]])
        stated = encoder.exact()
        assert not impossible(encoder, *same, agrees), f"A fact contradicts the gate: {text} {machine.variables}"
        exact += Solver(encoder).ask(Deadline.after(60), *same, stated, not_(agrees), spells=False).impossible
    assert exact >= 0.8 * count


@pytest.mark.parametrize("pattern", ["(?s).*ai.*", "[a-z]+", "k.", "[^i]*", "(?s).*ς", "é+", "ai\u0307", "A"])
def test_the_texts_whose_lower_case_matches_lie_between_the_two_translations(pattern):
    for text in ["", "a", "A", "aI", "aİ", "İ", "İİ", "\u212ax", "Kİ", "ΑΣ", "Σ", "Éé", "Z", "a\n"]:
        only, every = (
            z3.is_true(z3.simplify(z3.InRe(literal(text), translate(pattern, it)))) for it in ("only", "all")
        )
        assert only <= compile_pattern(pattern)(text.lower()) <= every, text
        assert only == every or not text.isascii() or "." in pattern or "^" in pattern or "\u0307" in pattern


@pytest.mark.parametrize(
    "pattern", [r"a{2,3}b?", r"^\d+$", r"[^a\s]*", r"(?i)k[a-b]+", r".|\w\W", r"(a|)b{2,}", r"a{0}\.", r"(?s)."]
)
def test_a_translated_pattern_matches_what_re2_does(pattern):
    for text in ["", "aa", "aaab", "12", "12\n", "٣", "\n", "\x0b", "KAb", "\u212aa", "a-", "bb", "abbb", ".", "é"]:
        assert z3.is_true(z3.simplify(z3.InRe(literal(text), translate(pattern)))) == compile_pattern(pattern)(text)


@pytest.mark.parametrize("pattern", [r"[[:alpha:]]", r"\pL", r"a\b", r"a{,2}", r"(?i)é", r"a^b"])
def test_a_pattern_that_python_might_read_differently_is_left_unknown(pattern):
    assert translate(pattern) is None
