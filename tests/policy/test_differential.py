"""Random well-typed expressions must give what Python gives, or fail where Python fails.

The reference is `eval`, with fractions for decimals and with sets and dicts walked in sorted order.
"""

import ast
import json
import random
import re
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from endstop.policy import Machine
from tests.marks import heavy
from tests.policy.helpers import NOW, attempt
from tests.support import policy

Point = namedtuple("Point", "x y")

TYPES = {
    "B": "bool", "I": "int", "D": "decimal", "S": "str", "T": "datetime", "Y": "date", "M": "int | None",
    "L": "list[int]", "E": "set[str]", "K": "dict[str, int]", "P": "Point", "R": "list[Point]",
}  # fmt: skip
LEAVES = {
    "B": ["True", "False"],
    "I": ["0", "1", "2", "7", "-3", "100000000000000000000"],
    "D": ["0.1", "0.2", "2.50", "1e-3", "0.10000000000000000001", "3"],
    "S": ['""', '"a"', '"Ab"', '"İß"'],
    "T": ["now", 'datetime("2024-05-15T23:30:00-02:00")', 'datetime("2024-05-15T15:00:00")'],
    "Y": ['date("2024-02-29")', 'date("2024-05-15")'],
    "U": ["hours(1)", "days(2)", "hours(0.5)"],
    "L": ["[1, 2, 3]", "[0]"],
    "E": ['{"a", "b"}'],
    "K": ['{"b": 1, "a": 2}'],
}
# $X is an expression of type X. $v is a new local, which is an int inside <...>.
FORMS = {
    "B": """not $B; $B and $B; $B or $B or $B; $I < $I <= $D; $D >= $D; $D == $I; $I != $I; $S < $S; $S == $S; $B == $B;
        $T > $T; $T == $T; $Y <= $Y; $U < $U; $U == $U; $L == $L; $E <= $E; $E > $E; $E == $E; $K == $K; $P == $P;
        $I in $L; $M not in $L; $S in $E; $S in $K; $S in $S; $P in $R; $M is None; $M is not None; $M == $I; $M > $I;
        $S.startswith($S); $S.endswith($S); matches($S, "[a-z]*b?"); any(<$B> for $v in $L);
        all(<$B> for $v in $L if <$B>); any([<$B> for $v in $L]); all(a <= b for a, b in zip($L, $L))""",
    "I": """$I + $I; $I - $I; $I * $I; $I // 3; $I % 4; -$I; +$I; abs($I); len($L); len($S); len($E); len($K); $M + $I;
        min($I, $I); max($I, $I, $I); min($L); max($K.values()); sum($L); $L[$I]; $K[$S]; $P.x; $P.y;
        sum(<$I> for $v in $K.values() if <$B>)""",
    "D": "$D + $D; $D - $I; $D * $D; -$D; abs($D); min($D, $I); max($D, $D); sum([$D, $D, $I]); sum(<$D> for $v in $L)",
    "S": "$S + $S; $S.lower(); $S[$I]; $S[$I:]; $S[:$I]; min($S, $S); max($E); [s for s in $E][0]; [k for k in $K][-1]",
    "T": "$T + $U; $T - $U; $U + $T; max($T, $T)",
    "Y": "$T.date(); $Y + $U; $Y - $U; min($Y, $Y)",
    "U": "$T - $T; $Y - $Y; $U + $U; $U - $U; -$U; abs($U); hours($I % 50); $U * ($I % 5)",
    "L": """$L + $L; $L[$I:$I]; [$I, $I]; [<$I> for $v in $L if <$B>]; [p.x for p in $R]; [len(s) for s in $E];
        [a * b for a, b in zip($L, $L)]; [a + b for a in $L for b in [a, 1]]""",
    "E": "{$S, $S}; $E - $E",
    "K": "{$S: $I, $S: $I}",
    "P": "$R[$I]",
    "R": "[$P, $P]; $R[1:]",
    "M": "None if $B else $I",
}


def expression(rng, kind, depth, ints=()):
    if depth == 0 or rng.random() < 0.15:
        leaves = LEAVES.get(kind, []) + [f"args.{kind}"] * (2 * (kind in TYPES)) + list(ints) * (4 * (kind == "I"))
        return f"({rng.choice(leaves)})"
    form = rng.choice([*FORMS[kind].split(";"), f"${kind} if $B else ${kind}"]).strip()
    local = f"v{rng.randrange(2)}"  # few names, so that they shadow each other

    def fill(found):
        return expression(rng, found[1] or found[2], depth - 1, (*ints, local) if found[1] else ints)

    return "(" + re.sub(r"<\$([A-Z])>|\$([A-Z])", fill, form.replace("$v", local)) + ")"


def arguments(rng):
    def number():
        return rng.randint(-3, 4)

    def text():
        return rng.choice(["", "a", "b", "Ab", "ab", "é"])

    def some(make):
        return [make() for _ in range(rng.randrange(4))]

    return {
        "B": rng.random() < 0.5, "I": number(), "D": rng.choice([0.1, 0.3, -2.5, 4, 1e22]), "S": text(),
        "T": rng.choice(["2024-05-15T15:00:00", "2024-05-16T01:00:00+10:00", "2023-12-31T23:59:59.5Z"]),
        "Y": rng.choice(["2024-05-15", "2023-01-01"]), "M": rng.choice([None, number()]), "L": some(number),
        "E": some(text), "K": dict(some(lambda: (text(), number()))), "P": {"x": number(), "y": 0, "extra": text()},
        "R": some(lambda: {"x": number(), "y": rng.randrange(2)}),
    }  # fmt: skip


def moment(text):
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class ToReference(ast.NodeTransformer):
    def __init__(self, source):
        self.source = source

    def visit_Constant(self, node):
        if isinstance(node.value, float):
            return ast.parse(f"Fraction({ast.get_source_segment(self.source, node)!r})", mode="eval").body
        return node

    def visit_comprehension(self, node):
        self.generic_visit(node)
        node.iter = ast.Call(ast.Name("walk", ast.Load()), [node.iter], [])
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "attr", "") == "values":
            return ast.Call(ast.Name("values", ast.Load()), [node.func.value], [])
        return node


REFERENCE = {
    "Fraction": Fraction,
    "now": NOW,
    "date": date.fromisoformat,
    "datetime": moment,
    "hours": lambda n: timedelta(hours=float(n)),
    "days": lambda n: timedelta(days=float(n)),
    "matches": lambda text, pattern: bool(re.fullmatch(pattern, text)),
    "walk": lambda items: sorted(items) if isinstance(items, set | dict) else items,
    "values": lambda mapping: [mapping[key] for key in sorted(mapping)],
}
FAILED = "failed to evaluate"


def by_python(source, args):
    tree = ast.fix_missing_locations(ToReference(source).visit(ast.parse(source, mode="eval")))
    given = args | {
        "D": Fraction(str(args["D"])),
        "T": moment(args["T"]),
        "Y": date.fromisoformat(args["Y"]),
        "E": set(args["E"]),
        "P": Point(args["P"]["x"], args["P"]["y"]),
        "R": [Point(**each) for each in args["R"]],
    }
    try:
        return plain(eval(compile(tree, "<reference>", "eval"), REFERENCE | {"args": type("Args", (), given)}))
    except (LookupError, ValueError, OverflowError):
        return FAILED
    except TypeError as error:
        if "NoneType" not in str(error):
            raise
        return FAILED


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return Fraction(value) if isinstance(value, Decimal) else value


@pytest.mark.parametrize("seed", [0, 1, heavy(2), heavy(3)])
def test_expressions_mean_what_they_mean_in_python(seed):
    rng = random.Random(seed)
    kinds = rng.choices("BBBBBIIDDSTYLEKPR", k=200)
    sources = [expression(rng, kind, rng.randint(1, 4)) for kind in kinds]
    text = [
        "types: {Point: {x: int, y: int}}",
        "state: " + json.dumps({f"out_{kind}": f"{name} | None = None" for kind, name in TYPES.items()}),
        "tools:",
        f"  base: {{args: &args {json.dumps(TYPES)}}}",
    ]
    for at, (kind, source) in enumerate(zip(kinds, sources, strict=True)):
        text.append(f"  t{at}: {{args: *args, after: {json.dumps(f'out_{kind} = {source}')}}}")
    machine, seen = Machine(policy("\n".join(text))), Counter()
    for at, (kind, source) in enumerate(zip(kinds, sources, strict=True)):
        for args in (arguments(rng) for _ in range(4)):
            breaches = machine.succeed(attempt(f"t{at}", **args), None)
            value = FAILED if breaches else plain(machine.variables[f"out_{kind}"])
            assert value == by_python(source, args), (source, args)
            seen[value is FAILED] += 1
    assert seen[False] > 400
    assert seen[True] > 50
