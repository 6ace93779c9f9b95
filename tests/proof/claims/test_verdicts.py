import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from endstop import UsageError
from endstop.proof.claims import check_claim, parse_rulebook
from tests.support import ROOT

BOOKS = ROOT / "examples" / "claims"


def rulebook(facts, *rules):
    declared = "".join(f"  {name}: {kind}\n" for name, kind in facts.items())
    listed = "".join(f"  r{at}: >-\n    {rule}\n" for at, rule in enumerate(rules))
    return parse_rulebook(f"rulebook: 1\nname: t\nfacts:\n{declared}rules:\n{listed}")


@pytest.mark.parametrize(
    ("book", "premises", "claim", "verdict", "rules"),
    [
        ("leave", ["full_time", "months == 12"], "weeks == 16", "valid", {"eligibility", "length"}),
        ("leave", ["months == 11"], "eligible", "invalid", {"eligibility"}),
        ("leave", ["months == -1"], "eligible", "impossible", {"service"}),
        ("leave", ["full_time", "not full_time"], "eligible", "impossible", set()),
        ("account", ["age == 16", "product == 'savings'"], "may_open", "invalid", {"minors"}),
        ("account", ["age == 16", "product == 'junior'"], "may_open", "valid", {"minors"}),
        ("reagents", ["toxicity == 0.8", "fume_hood"], "may_mix", "valid", {"ventilated"}),
        ("reagents", ["toxicity == 0.80000000000000000001"], "may_mix", "invalid", {"too-toxic"}),
        ("mortgage", ["credit_score == 700", "debt_ratio == 0.35"], "approved", "valid", {"standard"}),
        (
            "mortgage",
            ["credit_score == 700", "debt_ratio == 0.36"],
            "approved",
            "satisfiable",
            {"standard", "declined"},
        ),
    ],
)
def test_the_examples(book, premises, claim, verdict, rules):
    result = check_claim(BOOKS / f"{book}.yaml", claim, premises)
    assert (result.verdict, set(result.rules)) == (verdict, rules)


def test_only_the_premises_that_matter_are_named():
    result = check_claim(BOOKS / "leave.yaml", "eligible", ["full_time"], facts={"months": 3})
    assert result.premises == ("months = 3",)


def test_the_two_scenarios_differ_only_where_they_must():
    result = check_claim(BOOKS / "account.yaml", "may_open", facts={"product": "credit"})
    assert result.true_when["age"] >= 18 > result.false_when["age"]
    assert 'in both: product = "credit"' in str(result)


def test_dates_text_collections_and_none():
    book = rulebook(
        {"start": "date", "tags": "set[str]", "doses": "list[decimal]", "note": "str | None"},
        'start + days(30) <= date("2025-01-31")',
        "all(dose <= 5 for dose in doses)",
        '"urgent" not in tags or note is not None',
    )
    assert check_claim(book, "note is None", facts={"tags": {"urgent"}}).verdict == "invalid"
    assert check_claim(book, "True", facts={"start": date(2025, 1, 2)}).verdict == "impossible"
    assert check_claim(book, "6 not in doses").verdict == "valid"
    summed = check_claim(book, "sum(doses) == 50", facts={"doses": [2.5] * 20, "tags": []})
    assert (summed.verdict, [premise[:5] for premise in summed.premises]) == ("valid", ["doses"])
    assert sum(check_claim(book, "sum(doses) > 20").true_when["doses"]) > 20
    assert check_claim(book, 'note.startswith("a") or not note.startswith("a")').false_when["note"] is None


def test_what_the_solver_cannot_settle_is_too_complex():
    cubes = rulebook(dict.fromkeys("xyz", "int"), "x > 0 and y > 0 and z > 0")
    assert check_claim(cubes, "x * x * x + y * y * y != z * z * z", seconds=0.2).verdict == "too_complex"
    # A third satisfies the solver, and is no decimal.
    assert check_claim(rulebook({"x": "decimal"}, "3 * x == 1"), "x > 0").verdict == "too_complex"


@pytest.mark.heavy
def test_verdicts_agree_with_trying_every_case():
    dice, seen = random.Random(7), set()
    atoms = ["p", "q", "a < b", "a + b == 3", "a % 2 == 0", "b > 1", "a == 0", "max(a, b) == 2"]
    worlds = [dict(zip("abpq", it, strict=True)) for it in itertools.product(range(4), range(4), *[(False, True)] * 2)]

    def formula():
        parts = [dice.choice(["", "not "]) + atom for atom in dice.sample(atoms, dice.randint(1, 3))]
        return dice.choice([" and ", " or ", " or "]).join(parts)

    def truths(given, claim):
        return {eval(claim, {}, world) for world in worlds if all(eval(each, {}, world) for each in given)}

    for _ in range(50):
        rules, premise, claim = [formula() for _ in range(3)], formula(), formula()
        book = rulebook({"a": "int", "b": "int", "p": "bool", "q": "bool"}, *rules, "0 <= a < 4 and 0 <= b < 4")
        result, found = check_claim(book, claim, [premise]), truths([*rules, premise], claim)
        seen.add(result.verdict)
        assert (
            result.verdict == ["impossible", "valid", "invalid", "satisfiable"][(True in found) + 2 * (False in found)]
        )
        if result.verdict == "satisfiable":
            assert eval(claim, {}, result.true_when) and not eval(claim, {}, result.false_when)
        else:
            assert truths([*result.rules.values(), *result.premises], claim) == found
    assert len(seen) == 4


def test_threads_can_check_at_once():
    def verdict(months):
        return check_claim(BOOKS / "leave.yaml", "eligible", facts={"full_time": True, "months": months}).verdict

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdict, range(4, 20))) == ["invalid"] * 8 + ["valid"] * 8


@pytest.mark.parametrize(
    ("claim", "options", "message"),
    [
        ("eligable", {}, "Did you mean 'eligible'"),
        ("", {}, "expected one expression"),
        ("months", {}, "expected bool"),
        ("eligible", {"facts": {"month": 1}}, "Did you mean 'months'"),
        ("eligible", {"facts": {"months": "12"}}, "must be int"),
        ("eligible", {"seconds": 0}, "above 0"),
        ("eligible", {"premises": ["full_time"] * 201}, "limit is 200"),
    ],
)
def test_bad_input(claim, options, message):
    with pytest.raises(UsageError, match=message):
        check_claim(BOOKS / "leave.yaml", claim, **options)


def test_paths_and_urls():
    book = parse_rulebook(
        "rulebook: 1\nname: files\nfacts: {file: str, link: str}\nrules:\n"
        '  kept: under(file, "/srv/drafts")\n  ours: url(link).host == "corp.com"\n'
    )
    assert check_claim(book, 'under(file, "/srv")').verdict == "valid"
    assert check_claim(book, 'under(file, "/etc")').verdict == "invalid"
    found = check_claim(book, 'url(link).scheme == "https"', seconds=100)
    assert (found.verdict, found.true_when["link"][:16]) == ("satisfiable", "https://corp.com")
