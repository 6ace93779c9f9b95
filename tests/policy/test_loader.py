"""Reading policy files: what is accepted, and how the rest is refused."""

import random
from pathlib import Path

import pytest

from endstop import PolicyError, load_policy, parse_policy
from endstop.policy import Machine
from tests.policy.helpers import NOW, attempt, failed, machine, one_rule, state
from tests.support import POLICIES, policy

HEAD = "endstop: 1\nname: test\n"
TOOL = "state:\n  n: int = 0\ncontext:\n  c: int = 0\ntools:\n  t:\n    args: {a: int}\n"

# Each is the text after HEAD, with @ at the start of the line that the error must name, and words of the message.
REFUSED = [
    ("@tool:\n  t:", "Did you mean 'tools'?"),
    ("tools:\n  t:\n@    requires: {}", "Did you mean 'require'?"),
    ("tools:\n  t:\n@    effect: raed", "Did you mean 'read'?"),
    ("@others: no", "Expected one of: allow, ask, deny"),
    ("@name: again", "already on line 2"),
    ("tools:\n  t:\n    require:\n      r: 1 < 2\n@      r: 2 < 3", "already on line 6"),
    ("tools:\n  a: &a {effect: read}\n  b:\n    <<: *a\n@    <<: *a", "already on line 6"),
    ("@tools: [a, b]", "must be a mapping"),
    ("finish:\n@  '': 1 < 2", "has no name"),
    ("finish:\n@  r: {say: Hello}", "needs a `check`"),
    ("finish:\n  r:\n    check: 1 < 2\n@    says: Hello", "Did you mean 'say'?"),
    ("finish:\n@  r: args.a > 1", "`args` is only known"),
    ("finish:\n  r: |\n    1 < 2\n@    and usr == 1\nstate: {user: int = 0}", "Did you mean 'user'?"),
    ("state:\n@  n: int", "needs a starting value"),
    ("state:\n@  n: int = 1.5", "expected int, found decimal"),
    ("state:\n@  n: float = 1.5", "Use `decimal`"),
    ("state:\n@  n: list = []", "list[str]"),
    ("state:\n@  n: int | str = 1", "is not a type"),
    ("state:\n@  n: dict[int, int] = {}", "is not a type"),
    ("state:\n@  n: set[int] = {}", "an empty set is `set()`"),
    ("state:\n@  n: set[set[int]] = set()", "a set cannot hold"),
    ("state:\n@  n: date = '2024-05-15'", 'Use date("2024-05-15")'),
    ("state:\n@  n: datetime = now", "only known in rules"),
    ("state:\n@  n: int = [1][2]", "cannot be computed"),
    ("state:\n@  now: int = 0", "cannot be a name"),
    ("state:\n@  my-name: int = 0", "cannot be a name"),
    ("context:\n  n: int\nstate:\n@  n: int = 0", "already declared on line 4"),
    ("types:\n  Order: {id: str}\nstate:\n@  o: Ordr | None = None", "Did you mean 'Order'?"),
    ("types:\n  A: {b: B}\n@  B: {a: A | None}", "A -> B -> A"),
    ("types:\n@  int: {a: str}", "cannot name a type"),
    ("types:\n  A:\n@    b: {c: int}", "Declare the record under `types`"),
    ("@shared:\n  state: {n: int = 0}", "needs a `key`"),
    ("state: {n: int = 0}\nshared:\n@  key: n", "unknown name 'n'"),
    ("shared:\n@  key: now", "only known in rules"),
    ("define:\n@  a: b\n  b: a", "cannot recurse"),
    ("define:\n@  f(x): f(x)", "cannot recurse"),
    ("define:\n@  total: total + 1", "cannot recurse"),
    ("define:\n@  f(x): y", "unknown name 'y'"),
    ("define:\n@  unused: 1 + 'a'", "does not apply"),
    ("define:\n@  f(x, x): x", "distinct new names"),
    ("define:\n@  len(x): 1", "built-in"),
    ("define:\n  f(x): x > 1\nfinish:\n@  r: f(1, 2)", "write it as f(x)"),
    ("define:\n  f(x): x > 1\nfinish:\n@  r: f('a')", "'f' is defined on line 4"),
    (TOOL + "@    after: n = result", "declare what t `returns`"),
    (TOOL + "@    after: c = 1", "cannot change"),
    (TOOL + "@    after: nn = 1", "Did you mean 'n'?"),
    (TOOL + "@    after: args.a = 1", "only a variable or a dict's entry"),
    (TOOL + "@    after: n += 0.5", "expected int, found decimal"),
    (TOOL + "@    after: n.add(1)", "needs a set"),
    (TOOL + "@    after: n.append(1)", "`xs += [x]`"),
    (TOOL + "@    after: n *= 2", "the statements are"),
    (TOOL + "@    after: import os", "the statements are"),
    (TOOL + "    after: |\n      n = 1\n@      while True: pass", "the statements are"),
    (TOOL + "    after: |\n      for n in [1]:\n@        n = 2", "cannot change"),
    (TOOL + "    after:\n@      n = 1\n      n = 2", "write `after: |`"),
    (TOOL + "@    after:\n      - n = 1", "write `after: |`"),
    (TOOL + "prove:\n@  p: {whenever: t, possible: n > 0}", "a property has `always`"),
    (TOOL + "prove:\n@  p: {whenever: tt, always: n > 0}", "Did you mean 't'?"),
    (TOOL + "prove:\n@  p: {always: args.a > 0}", "`args` is only known"),
    (TOOL + "    approve: {boss: n > 0}\nprove:\n@  p: {whenever: t, always: approved('bos')}", "Did you mean 'boss'?"),
    # Where YAML itself gets in the way.
    ("tools:\n  t:\n@    args: {names: list[str]}", "block style"),
    ("finish:\n@  r: 'a' in ['a']", "`>-`"),
    ("finish:\n@  r: actor == 'a #1'", "YAML drops everything after ` #`"),
    ("@finish: {r: min(1, 2) > 0}", "ends a text at a comma"),
    ("finish:\n@  r: [1]", "reads it as a sequence"),
    ("tools:\n@\tt:", "spaces, not tabs"),
    ("tools:\n  t:\n    effect: read\n@   args: {}", "Line it up"),
    ("@---\nname: other", "second YAML document"),
    ("finish:\n@  r: *nowhere", "undefined alias"),
    ("finish:\n@  r: !!python/name:os.system ''", "as a tag"),
    ("finish:\n@  r: !done", "write `not`"),
    # These would load, and allow what their author meant to deny.
    ("tools: {t: }\nfinish:\n@  r: ! called(t)", "write `not`"),
    ("tools: {t: }\nfinish:\n@  r: &r ! called(t)", "write `not`"),
    ("finish:\n@  r: >-\n    1 < 2  # one\n    and 2 < 1", "comment would hide those below"),
    ("finish:\n@  r: '1 < 2  # one\n    and 2 < 1'", "comment would hide those below"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[f"{at}-{case[1]}" for at, case in enumerate(REFUSED)])
def test_a_mistake_is_refused_with_file_line_and_advice(text, message):
    lines = (HEAD + text).split("\n")
    number = next(number for number, line in enumerate(lines, 1) if line.startswith("@"))
    Path("p.yaml").write_text((HEAD + text).replace("@", "") + "\n")
    with pytest.raises(PolicyError) as raised:
        load_policy("p.yaml")
    said, quoted = str(raised.value).split("\n")
    assert said.startswith(f"p.yaml:{number}: ")
    assert message in said
    assert quoted.strip() == f"{number} | {lines[number - 1][1:].strip()}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# nothing\n", "the file is empty"),
        ("just words", "must be a mapping"),
        ("name: a", "begins with `endstop: 1`"),
        ("endstop: 1", "needs a name"),
        ("endstop: 2\nname: a\nfuture: key", "Upgrade Endstop"),
        ("endstop: 1.0\nname: a", "Write `endstop: 1`"),
        ("endstop: 1\nname: a\x00", "not valid YAML"),
    ],
)
def test_version_and_name_are_required(text, message):
    with pytest.raises(PolicyError, match=message):
        parse_policy(text)


def test_a_file_that_cannot_be_read_is_named():
    Path("old.yaml").write_bytes((HEAD + "# café au lait\n").encode("latin-1"))
    for path, message in [("old.yaml", "old.yaml:3: .* Save the file as UTF-8"), ("no.yaml", "no.yaml"), (".", "read")]:
        with pytest.raises(PolicyError, match=message):
            load_policy(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_policy_is_the_same_however_it_was_saved(encoding, newline):
    text = HEAD + "finish:\n  é: |\n    'é' == 'é'\n    and 1 < 2\n"
    Path("p.yaml").write_bytes(text.replace("\n", newline).encode(encoding))
    assert load_policy("p.yaml").digest == parse_policy(text).digest


@pytest.mark.parametrize("path", sorted(POLICIES.glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    assert load_policy(path).tools


def test_defaults():
    loaded = policy("tools:\n  t:\nstate:\nfinish: ~")
    assert (loaded.tools["t"].effect, loaded.others, loaded.error_prefix, loaded.finish) == ("write", "deny", "", ())


def test_scalars_are_read_as_source_text():
    gate = machine("""
        error_prefix: 1.10
        state:
          no: bool = True
          tiny: decimal = 0.10000000000000000001
        tools: {on: , 007: }
        finish:
          yes: {check: no, say: off}
          exact: tiny > 0.1
    """)
    assert (gate.policy.error_prefix, list(gate.policy.tools)) == ("1.10", ["on", "007"])
    assert (gate.policy.finish[0].name, gate.policy.finish[0].say, gate.finish(NOW)) == ("yes", "off", ())


def test_anchors_and_merges_are_allowed():
    gate = machine("""
        tools:
          a: &base
            effect: read
            args: {n: int}
            require: &rules
              small: &small args.n < 5
          b:
            <<: *base
            effect: write
            require:
              <<: *rules
              again: *small
    """)
    assert gate.policy.tools["b"].effect == "write"
    assert failed(gate.check(attempt("b", n=9)).breaches) == ["small", "again"]


def test_a_quoted_merge_key_is_a_name():
    gate = machine("""
        tools:
          a: &base {effect: read}
          b:
            <<: *base
            require:
              "<<": {check: 1 > 2, say: Never.}
    """)
    assert gate.policy.tools["b"].effect == "read"
    assert failed(gate.check(attempt("b")).breaches) == ["<<"]


def test_comments_and_hashes_that_hide_nothing_are_allowed():
    gate = machine("""
        finish:
          plain: 1 < 2  # YAML's comment
          literal: |
            1 < 2  # kept apart from the next line
            and 2 < 1
          folded: >-  # YAML's comment
            "a #1" != "b"
            and 2 < 3  # the last line
    """)
    assert failed(gate.finish(NOW)) == ["literal"]


def test_json_is_yaml():
    loaded = parse_policy('{"endstop": 1, "name": "j", "state": {"n": "int = 1"}}')
    assert state(Machine(loaded)) == {"n": 1}


def chain(first, each, count):
    return first + "".join(each.format(n=n, m=n + 1) for n in range(count))


DOUBLING = "define:\n  d0: 1 < 2\n", "  d{m}: d{n} and d{n}\n"
PAST_A_LIMIT = {
    "file size": ("#" * 1_000_001, "longer than 1000000"),
    "YAML nesting": ("tools: " + "[" * 5000, "not valid YAML"),
    "merges": (
        chain("tools:\n  t0: &t0 {effect: read}\n", "  t{m}: &t{m} {{<<: [*t{n}, *t{n}]}}\n", 25),
        "50000 entries",
    ),
    "a merge of itself": ("tools: &t {<<: *t}", "must be a mapping"),
    "aliased text": (
        chain(f"finish:\n  r: &r {{check: 1 < 2, say: {'a' * 50_000}}}\n", "  r{n}: *r\n", 110),
        "5000000",
    ),
    "brackets": (one_rule("(" * 1000 + "True" + ")" * 1000), "nested"),
    "operators": (one_rule("not " * 101 + "True"), "nested more than 100"),
    "a long sum": (one_rule("1 + " * 20_000 + "1 > 0"), "nested more than 100"),
    "loops": (one_rule("any(True " + "for x in [1] " * 1200 + ")"), "at most 10 `for`"),
    "digits": (one_rule("9" * 401 + " > 0"), "400 digits"),
    "exponent": (one_rule("1e999999999 > 0"), "400 digits"),
    "inlined definitions": (chain(*DOUBLING, 40), "20000 terms"),
    "inlined arguments": ("define: {f(x): x + x}\nfinish:\n  r: " + "f(" * 40 + "1" + ")" * 40 + " > 0", "20000 terms"),
    "a chain of definitions": (chain("define:\n  d0: 1 < 2\n", "  d{m}: d{n}\n", 150), "100 levels"),
    "all rules together": (
        chain("define: {f(x): x + x}\nfinish:\n", "  r{n}: " + "f(" * 13 + "1" + ")" * 13 + " > 0\n", 20),
        "200000 terms",
    ),
    "type brackets": ("state:\n  s: " + "list[" * 11 + "int" + "]" * 11 + " = []", "10 brackets"),
    "record depth": (chain("types:\n  T0: {a: int}\n", "  T{m}: {{a: T{n}}}\n", 40), "30 with its records"),
    "record fields": (chain("types:\n  T0: {a: int}\n", "  T{m}: {{a: T{n}, b: T{n}}}\n", 20), "5000 fields"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
@pytest.mark.heavy
def test_a_policy_past_a_limit_is_refused(case):
    text, message = PAST_A_LIMIT[case]
    with pytest.raises(PolicyError, match=message):
        policy(text)


def test_a_file_past_the_size_limit_is_refused():
    Path("big.yaml").write_text(HEAD + "#" * 1_000_000)
    with pytest.raises(PolicyError, match="larger than 1000000 bytes"):
        load_policy("big.yaml")


def test_long_flat_rules_and_those_just_inside_the_limits_run():
    rules = [" or ".join(f"args.n == {n}" for n in range(1000)), "not " * 90 + "args.n == 999"]
    for rule in rules:
        assert machine(one_rule(rule, n="int")).check(attempt("t", n=999)).decision == "allow"


def test_a_damaged_file_is_loaded_or_refused_but_never_crashes():
    rng, source = random.Random(1), (POLICIES / "refunds.yaml").read_text()
    refusals = []
    for _ in range(60):
        at = rng.randrange(len(source))
        damaged = source[:at] + rng.choice([*"[]{}:#&*!|>'\"(),.-\n\t ", "", "None"]) + source[at + rng.randrange(3) :]
        try:
            Machine(parse_policy(damaged, path="p.yaml"))
        except PolicyError as error:
            refusals.append(str(error))
    assert len(refusals) > 20
    assert all(text.startswith("p.yaml:") for text in refusals)
