"""Tool patterns, `every` and `include`."""

import json
import random
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from textwrap import dedent

import pytest

from endstop import PolicyError, load_policy
from endstop.policy import Attempt, Machine, restore_policy
from endstop.policy.wildcards import covers, overlap, representatives
from tests.policy.helpers import NOW, attempt, failed, machine


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(own, includes="base.yaml", **others):
        for name, text in {"own": f"include: [{includes}]\n{dedent(own)}", **others}.items():
            Path(f"{name}.yaml").write_text(f"endstop: 1\nname: {name}\n{dedent(text)}")
        return load_policy("own.yaml")

    return load


def decisions(run, *tools):
    return [run.check(attempt(tool)).decision for tool in tools]


@pytest.mark.parametrize("seed", range(10))
def test_patterns_match_as_globs_do_and_each_class_of_names_has_a_representative(seed):
    rng = random.Random(seed)
    patterns = sorted({"".join(rng.sample(["*", *rng.choices("ab*", k=2)], 3)) for _ in range(4)})
    names = ["".join(letters) for size in range(7) for letters in product("ab_", repeat=size)]
    classes = {frozenset(p for p in patterns if fnmatchcase(name, p)) for name in names}
    assert classes == {frozenset(p for p in patterns if covers(p, name)) for name in names}
    assert classes <= {frozenset(p for p in patterns if covers(p, name)) for name in representatives(patterns)}
    assert all(overlap(a, b) == any({a, b} <= each for each in classes) for a, b in product(patterns, repeat=2))


def test_a_pattern_adds_to_a_tools_own_entry_and_has_a_history():
    run = machine("""
        every:
          approve: {owner: actor != "agent"}
        tools:
          "delete_*":
            args: {n: decimal}
            require:
              two: count("delete_*") < 2
              users-last: not called(delete_user)
            approve: {owner: args.n > 1}
          delete_draft: {effect: read, args: {n: int}}
    """)
    assert failed(run.check(attempt("delete_draft", n=0.5)).breaches) == ["args"]
    assert failed(run.check(Attempt("delete_x", {"n": 2}, NOW, "helper")).asks) == ["owner"]
    assert (run.policy.rules_for("delete_draft").effect, run.policy.rules_for("delete_x").effect) == ("read", "write")
    run.succeed(attempt("delete_x", n=1), None)
    run.succeed(attempt("delete_user", n=1), None)
    assert failed(run.check(attempt("delete_draft", n=1)).breaches) == ["two", "users-last"]
    assert failed(run.check(attempt("other")).breaches) == ["others"]


def test_every_covers_unlisted_tools_and_lists_none():
    text = "state: {n: int = 0}\nevery: {require: {once: n < 1}, before: n += 1}\n"
    assert decisions(machine(text), "a") == ["deny"]
    run = machine(f"{text}others: allow")
    assert (decisions(run, "a"), run.begin(attempt("a")), decisions(run, "b")) == (["allow"], (), ["deny"])
    assert list(run.policy.expanded().tools) == ["*"]


def test_patterns_that_disagree_on_a_type_admit_no_call_and_a_star_hides_no_typo():
    run = machine("tools: {'a*': {args: {n: int | None}}, '*z': {args: {n: str | None}}}")
    assert decisions(run, "ab", "yz", "az") == ["allow", "allow", "deny"]
    with pytest.raises(PolicyError, match="Did you mean 'search_web'"):
        machine("tools: {'*': {require: {r: not called(serach_web)}}, search_web: {}}")


def test_a_pattern_does_not_let_a_tool_out_of_its_frame():
    run = machine("""
        tools: {"get_*": {}, get_a: {}}
        frames: {main: {tools: [sub, get_b]}, sub: {tools: ["get_*"]}}
    """)
    assert decisions(run, "get_a", "get_b", "get_c") == ["deny", "allow", "deny"]


def test_each_file_keeps_its_own_rules_variables_definitions_limits_and_properties(load):
    text = """
        state: {n: int = 0}
        define: {most: %d, room: n < most}
        tools: {t: {require: {cap: room}, after: n += %d}}
        limits: {calls: {count: t, max: %d}}
        prove: {p: {always: used("calls") >= 0}}
    """
    rules = load(text % (9, 0, 9), base=text % (1, 1, 3))
    run, used = Machine(rules), {"calls": 3, "base/calls": 3}
    assert failed(run.check(Attempt("t", {}, NOW, used=used)).breaches) == ["calls"]
    run.succeed(attempt("t"), None)
    assert failed(run.check(Attempt("t", {}, NOW, used=used)).breaches) == ["cap", "calls"]
    assert {claim.name: claim.check.args[1].value for claim in rules.properties} == {
        "p": "calls",
        "base/p": "base/calls",
    }


def test_a_file_builds_on_what_it_includes(load):
    base = """
        types: {Order: {id: str}}
        context: {cap: int}
        state: {seen: "list[Order] = []"}
        define: {most: cap, fits(n): n <= most}
        tools:
          get:
            effect: read
            args: {n: int}
            returns: Order
            require:
              r: last(get) is None or last(get).id == "a"
            after: seen += [result]
    """
    own = """
        types: {Full: {age: int, id: str}}
        context: {cap: int = 5}
        define: {most: 100}
        tools:
          get:
            returns: Full
            require:
              fits: fits(args.n)
              young: len(seen) == 0 or last(get).age < 3
    """
    run = Machine(rules := load(own, base=base))
    assert rules.tools["get"].effect == "read"
    assert not run.succeed(attempt("get", n=1), {"id": "a", "age": 7})
    assert failed(run.check(attempt("get", n=6)).breaches) == ["fits", "young"]
    assert run.snapshot(rules.state) == {"seen": [{"id": "a"}]}


@pytest.mark.parametrize(
    ("own", "base", "expected"),
    [
        ("", "", "allow allow deny"),
        ("allow", "", "allow allow allow"),
        ("", "allow", "allow allow allow"),
        ("allow", "deny", "deny allow deny"),
        ("deny", "allow", "allow deny deny"),
        ("allow", "ask", "ask allow ask"),
    ],
)
def test_the_strictest_others_applies(load, own, base, expected):
    own, base = (f"others: {each}" if each else "" for each in (own, base))
    rules = load(f"tools: {{mine: {{}}}}\n{own}", base=f"tools: {{theirs: {{}}}}\n{base}")
    assert decisions(Machine(rules), "mine", "theirs", "neither") == expected.split()


def drawn_policy(rng):
    """Any two of these share the names of their tools, rules, variables and definitions."""
    checks = ["n < most", "args.x <= most", "n != 2", "count(ab) < most", "not called(ab, x=args.x)"]
    changes = ["n += 1", "n = 0", "n -= 1"]
    tools = {
        name: {
            "args": {"x": rng.choice(["int", "decimal", "int | None"])},
            rng.choice(["require", "approve"]): {"r": rng.choice(checks)},
            rng.choice(["before", "after"]): rng.choice(changes),
        }
        for name in ["ab", *rng.sample(["a*", "*b", "b", "*"], 2)]
    }
    parts = {"state": {"n": "int = 0"}, "define": {"most": rng.randint(1, 4)}, "tools": tools}
    parts["others"] = rng.choice(["allow", "ask", "deny"])
    return "\n".join(f"{key}: {json.dumps(value)}" for key, value in parts.items())


@pytest.mark.parametrize("seed", range(15))
def test_including_gives_the_stricter_of_the_two_files_decisions(load, seed):
    rng = random.Random(seed)
    own, base = drawn_policy(rng), drawn_policy(rng)
    both, *apart = Machine(load(own, base=base)), machine(own), machine(base)
    for _ in range(40):
        call = attempt(rng.choice(["ab", "a", "b", "c"]), x=rng.choice([0, 1, 2, 3, 0.5, None]))
        strictest = max((run.check(call).decision for run in apart), key=["allow", "ask", "deny"].index)
        assert both.check(call).decision == strictest
        for run in () if strictest == "deny" else (both, *apart):
            assert run.begin(call) == run.succeed(call, None) == ()


def test_an_included_write_stays_a_write(load):
    rules = load("tools: {t: {effect: read}}", base="tools: {t: {errors: doubt}}")
    assert (rules.tools["t"].effect, rules.tools["t"].errors) == ("write", "doubt")


@pytest.mark.parametrize(
    ("own", "base", "message"),
    [
        ("tools: {t: {after: n = 0}}", "state: {n: int = 0}", "in this file"),
        ("context: {cap: int = 900}", "context: {cap: int = 100}", "declares cap otherwise"),
        ("context: {n: int = 0}", "state: {n: int = 0}", "has a variable n"),
        ("error_prefix: o", "tools: {t: {require: {once: not called(t)}}}", "one `error_prefix`"),
        ("tools: {t: {args: {n: str}}}", "tools: {t: {args: {n: int}}}", "no value is both"),
        ("shared: {key: '1'}", "shared: {key: '2'}", "one shared key"),
        ("facts: {f: {returns: int}}", "facts: {f: {returns: bool}}", "declares f otherwise"),
        ("", "frames: {main: {}}", "cannot have `frames`"),
        ("", "include: own.yaml", "cannot include itself"),
        ("", "include: ./x/../base.yaml", "cannot include itself"),
        ("", "include: absent.yaml", r"base\.yaml:3: cannot include absent"),
        ("", "include: /etc/a.yaml", "relative path"),
        ("", "include: builtin:../x", "ships no"),
        ("state: {n: int = 0}", "finish: {r: n > 0}", r"base\.yaml:3: .*unknown name"),
    ],
)
def test_what_could_loosen_an_included_file_or_loop_is_refused(load, own, base, message):
    with pytest.raises(PolicyError, match=message):
        load(own, base=base)


def test_the_digest_and_the_stored_text_cover_every_file(load):
    files = {"a": "include: base.yaml", "b": "include: base.yaml"}
    earlier = load("", "a.yaml, b.yaml", base="tools: {t: {}}", **files)
    rules = load("", "a.yaml, b.yaml", base="tools: {t: {approve: {boss: 'True'}}}", **files)
    assert rules.digest != earlier.digest
    for path in Path().glob("*.yaml"):
        path.unlink()
    restored = restore_policy(rules.whole_text, path="elsewhere/p.yaml")
    assert (restored.digest, len(restored.tools["t"].approve)) == (rules.digest, 1)
    for text in (rules.source, rules.whole_text[:-9], "[1]"):
        with pytest.raises(PolicyError, match="whole_text"):
            restore_policy(text)
