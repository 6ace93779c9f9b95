"""Whatever real bash runs or writes, `commands` lists, or else it marks some command as not literal.

The scripts are generated. Their only programs are stand-ins that log their arguments, and their only files are in a
temporary folder, which is also their whole PATH.
"""

import random
import shlex
import shutil
import subprocess

import pytest

from endstop.policy.shell import parse_commands

BASH = shutil.which("bash")
pytestmark = pytest.mark.skipif(not BASH, reason="needs bash")

STAND_INS = ("aa", "bb", "cc")
HELPERS = ("bash", "sh", "env", "timeout", "nice", "xargs", "cat")
WORDS = (
    *("x", "y1", "-f", "--k=v", "'a b'", '"c d"', r"e\ f", "''", '"it\'s"', r'"\"\$"', r"$'t\tu'", r"$'\x61'", "é"),
    *("a#b", "'#'", r"\;", "{}", "==", "=~", "k=v", "2", "\\\n", "p\\\nq", "'aa x'", "'$(aa)'", r"\`", "\\ ", '"l\nm"'),
)
CHANGING = ("$V", '"$V"', "${V:-z}", "o*", "{m,n}", "$((1+2))", "{1..2}")
NOISE = (*" \t\n;&|()'\"`\\#$<>{}!=[]", "\\\n", "\r", "$(", "<<E\n", "\nE\n", " aa ", "&&", " # ")


def simple(rng, depth):
    name = rng.choice(STAND_INS)
    words = [rng.choice([name] * 6 + [f"'{name}'", f"\\{name}", f'{name[0]}""{name[1]}', f"{name[0]}\\\n{name[1]}"])]
    words += rng.choices(WORDS, k=rng.randint(0, 3))
    if rng.random() < 0.1:
        words.append(rng.choice(CHANGING))
    if depth and rng.random() < 0.1:
        words.append(rng.choice(["$( {}\n)", '"$( {}\n)"', "${{V:-$( {}\n)}}"]).format(script(rng, depth - 1)))
    if rng.random() < 0.05:
        words.append(rng.choice(["`aa x`", '"`bb` `cc`"', r"`aa \`bb\``", "${V:-`cc`}"]))
    if rng.random() < 0.2:
        redirect = rng.choice([">o1", ">> o2", "2>o3", "2>&1", "&>o4", ">| o1", "</dev/null", "<<<w", ">'o 5'", ">&o6"])
        words.insert(rng.randint(0, len(words)), redirect)
    prefix = ["K=v ", "env K=v ", "timeout -s TERM 9 ", "nice -n 1 ", "command ", "time ", "! ", "env -u V -- "]
    return (rng.choice(prefix) if rng.random() < 0.2 else "") + " ".join(words)


def script(rng, depth):
    if not depth or rng.random() < 0.25:
        return simple(rng, depth)
    a, b, one = script(rng, depth - 1), script(rng, depth - 1), simple(rng, 0)
    quoted, end = shlex.quote(a), f"E{depth}"
    forms = [
        *(f"{a}{joint}{b}" for joint in ("; ", "\n", " && ", " || ", " | ", " |\n", " # aa z\n", " # x \\\n")),
        *(f"( {a}\n)", f"{{ {a}\n}} >o7", f"if {a}\nthen {b}\nfi", f"for i in 1 2; do {a}\ndone", f"[ -n x ] && {a}"),
        *(f"case x in x) {a}\n;; esac", f"f{depth}() {{ {a}\n}}; f{depth}", f"[[ x == x ]] && {a}", f"[ x > o8 ]; {a}"),
        *(f"bash -c {quoted}", f"bash -ec -- {quoted}", f"eval {quoted}", f"bash <<<{quoted}", f"echo {quoted} | bash"),
        *(f"{{ bash <<'{end}'\n{a}\n{end}\n}}", f"{{ cat <<'{end}' | bash\n{a}\n{end}\n}}", f"( trap {quoted} EXIT )"),
        *(
            f"{{ {one} <<{end}\n  $(bb h) `cc`\n {end}\n{end}x\n{end}\n}}",
            f"echo w | xargs {one}",
            f"{{ {one} - <<{end} <<X; bb\n`aa`\n{end}\n$(cc)\nX\n}}",
            f"sh -c {quoted}",
            f"export K=v; {a}",
        ),
        *(f"{{ {one} <<-'{end}' >o9 && bb\n\t$(cc no)\n\t{end}\n}}", f"time {{ {a}\n}}"),
    ]
    return rng.choice(forms)


def mutated(rng, text):
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *NOISE]) + text[at + (rng.random() < 0.3) :]
    return text


@pytest.fixture
def run(tmp_path):
    programs, work, log = tmp_path / "bin", tmp_path / "work", tmp_path / "log"
    programs.mkdir()
    work.mkdir()
    for name in STAND_INS:
        (programs / name).write_text(f"#!/bin/sh\nIFS='\x1f'; printf '%s\x1e' \"{name}\x1f$#\x1f$*\" >> '{log}'\n")
        (programs / name).chmod(0o700)
    for name in filter(shutil.which, HELPERS):
        (programs / name).symlink_to(shutil.which(name))

    def run(text):
        """The stand-ins' calls, and the files that were made."""
        log.write_bytes(b"")
        # `commands` leaves a ~ as written, and with this HOME so does bash.
        given = {"cwd": work, "env": {"PATH": str(programs), "HOME": "~"}, "stdin": subprocess.DEVNULL}
        subprocess.run(
            [BASH, "--norc", "-c", "--", f"trap wait EXIT\n{text}"], capture_output=True, timeout=60, **given
        )
        calls = [each.split("\x1f") for each in log.read_bytes().decode(errors="replace").split("\x1e")[:-1]]
        made = {path.name for path in work.iterdir() if not path.unlink()}
        return {(name, tuple(args[: int(size)])) for name, size, *args in calls}, made

    return run


def missed(run, text):
    commands = parse_commands(text)
    if not all(command.parsed for command in commands):
        return set()
    calls, made = run(text)
    if not all(command.literal for command in commands):
        is_named = all(command.path not in command.unknown and "$" not in command.path for command in commands)
        return {name for name, _ in calls} - {command.program for command in commands} if is_named else set()
    listed = {(command.program, command.args) for command in commands}
    return (calls - listed) | (made - {target for command in commands for target in command.writes})


@pytest.mark.parametrize(("seed", "scripts"), [(0, 40), pytest.param(1, 600, marks=pytest.mark.heavy)])
def test_whatever_bash_runs_is_listed_or_not_literal(run, seed, scripts):
    rng = random.Random(seed)
    texts = [script(rng, 2) for _ in range(scripts)]
    # A mutation could make a redirection's target absolute, so a text with a slash is left as it is.
    broken = [mutated(rng, text) for text in texts if "/" not in text]
    assert {text: lost for text in texts + broken if (lost := missed(run, text))} == {}
    understood = sum(all(command.parsed for command in parse_commands(text)) for text in texts)
    assert understood > 0.8 * scripts
