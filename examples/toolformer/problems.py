"""One-step word problems, made from templates and a seed. No text that is trained on holds a call."""

import operator
import random

SHOTS = [
    ("Ola had 412 beads and found 87 more. How many has she now?", "She has [calculator(412 + 87) -> 499] 499 beads."),
    ("A van carries 18 crates of 45 pears. How many pears?", "It carries [calculator(18 * 45) -> 810] 810 pears."),
    ("A pond had 730 fish and 264 swam off. How many are left?", "There are [calculator(730 - 264) -> 466] 466 left."),
    ("Split 612 nuts equally among 12 jars. How many in each?", "Each has [calculator(612 / 12) -> 51] 51 nuts."),
]

TRAINING = [
    ("+", "{who} has {a} {things} and gets {b} more. How many now?", "{who} has {c} {things}."),
    ("+", "One box has {a} {things} and another has {b}. How many in total?", "There are {c} {things}."),
    ("+", "What is {a} plus {b}?", "It is {c}."),
    ("-", "{who} had {a} {things} and lost {b}. How many are left?", "{who} has {c} left."),
    ("-", "A shop had {a} {things} and sold {b}. How many remain?", "It has {c} {things}."),
    ("-", "What is {a} minus {b}?", "It is {c}."),
    ("*", "{who} buys {a} bags of {b} {things}. How many {things}?", "{who} buys {c} {things}."),
    ("*", "There are {a} rows with {b} {things} in each row. How many in all?", "There are {c} {things}."),
    ("*", "What is {a} times {b}?", "It is {c}."),
    ("/", "{who} shares {a} {things} equally among {b} friends. How many does each get?", "Each gets {c} {things}."),
    ("/", "Divide {a} {things} into {b} equal piles. How many in each?", "Each has {c} {things}."),
    ("/", "What is {a} divided by {b}?", "It is {c}."),
]
UNSEEN = [
    ("+", "A train has {a} passengers and {b} more get on. How many are aboard?", ""),
    ("+", "{who} walked {a} metres, then another {b}. How far was that in total?", ""),
    ("-", "A tank holds {a} litres and {b} leak out. How much is left?", ""),
    ("-", "{who} had {a} dollars and spent {b}. How much money remains?", ""),
    ("*", "A ticket costs {a} dollars. What do {b} tickets cost?", ""),
    ("*", "A mill makes {a} {things} an hour for {b} hours. How many does it make?", ""),
    ("/", "{a} pupils form {b} equal teams. How many are in each team?", ""),
    ("/", "A rope of {a} metres is cut into {b} equal pieces. How long is each?", ""),
]

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_PEOPLE = ["Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana"]
_THINGS = ["apples", "stamps", "coins", "cards", "shells", "pens", "eggs", "books"]


def problems(templates, count, seed):
    """`count` of (question, answering sentence, number)."""
    draw, made = random.Random(seed), []
    for at in range(count):
        sign, question, answer = templates[at % len(templates)]
        a, b = (draw.randint(12, 99), draw.randint(12, 99))
        if sign in "+-":
            a, b = draw.randint(500, 999), draw.randint(101, 499)
        a *= b if sign == "/" else 1
        words = {"a": a, "b": b, "c": _OPERATIONS[sign](a, b)}
        words |= {"who": draw.choice(_PEOPLE), "things": draw.choice(_THINGS)}
        made.append((question.format(**words), answer.format(**words), words["c"]))
    return made
