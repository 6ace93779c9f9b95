from pathlib import Path

import pytest

from endstop.memory import Memory
from tests.cli.runner import cli, refused
from tests.memory.test_documents import write_pdf


def memory(*words):
    return cli("memory", *words, *["--words-only"] * (words[0] not in ("review", "erase")))


def found(*words):
    return [hit["text"] for hit in memory("search", *words, "--json").json["hits"]]


@pytest.fixture(autouse=True)
def documents():
    Path("docs/.git").mkdir(parents=True)
    Path("docs/.git/hidden.txt").write_text("Refunds, hidden.")
    Path("docs/a.txt").write_text("Refunds take five days.")
    Path("docs/blank.md").write_text("\n")
    Path("docs/b.md").write_text("# Parcels\nThey ship on [bold]Monday.")
    Path("docs/c.html").write_text("<p>The shop opens at eight.")
    write_pdf("docs/d.pdf", ["Cover."], ["Helmets are free."])


def test_add_a_folder_and_search():
    assert memory("add", "docs").out.count("published") == 4
    assert found("refund") == ["Refunds take five days."] and found("opens") == ["The shop opens at eight."]
    assert "d.pdf, page 2" in memory("search", "helmet", '"AND (').out
    assert "[bold]Monday" in memory("search", "parcels").out
    assert memory("search", "zebra").out == "Nothing was found.\n"
    assert memory("erase", "--source", "docs").out == "Erased 5 items.\n"


def test_adding_again_replaces_and_check_notices_before():
    memory("add", "docs")
    assert memory("check").code == 0
    Path("docs/a.txt").write_text("Refunds take six days.")
    assert (ran := memory("check")).code == 1 and "a.txt: The file has changed" in ran.out
    memory("add", "docs/a.txt")
    assert found("refund") == ["Refunds take six days."]


def test_files_whose_names_are_not_utf8_are_told_apart_checked_and_erased():
    try:
        (folder := Path("old\udcff")).mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    first, second = folder / "caf\udce8.txt", folder / "caf\udce9.txt"
    first.write_text("Owls hoot.")
    second.write_text("Cats purr.")
    memory("add", folder)
    assert sorted(found("owls cats")) == ["Cats purr.", "Owls hoot."] and memory("check").code == 0
    first.write_text("Owls screech.")
    assert "caf\\udce8.txt: The file has changed" in memory("check").out
    assert memory("erase", "--source", first.resolve()).out == "Erased 1 item.\n"
    assert memory("erase", "--source", folder).out == "Erased 1 item.\n"


def test_review():
    files = memory("add", "docs/a.txt", "docs/b.md", "--trust", "untrusted", "--json").json["files"]
    first, second = (file["ids"][0] for file in files)
    assert found("refund") == [] and first in memory("review").out
    assert "--by" in refused("memory", "review", "--approve", first)
    assert "no item" in refused("memory", "review", "--approve", first, "--reject", "m0", "--by", "kim")
    ran = memory("review", "--approve", first, "--reject", second, "--by", "kim")
    assert ran.out == "1 published, 1 rejected, 0 waiting.\n" and found("refund parcels") == ["Refunds take five days."]


def test_users_conditions_and_erasure():
    memory("add", "docs/a.txt", "--user", "ann", "--conditions", '{"site": "north"}', "--ttl", "30d")
    memory("add", "docs/b.md")
    facts = ("--facts", '{"site": "north"}')
    assert found("refund", "--user", "ann", *facts) and not found("refund", *facts) + found("refund", "--user", "ann")
    assert memory("erase", "--user", "ann").out == memory("erase", "--source", "docs/b.md").out == "Erased 1 item.\n"
    assert Memory(embedder=None).items() == []


def test_compact():
    Memory(embedder=None).add_all([f"Episode {n}." for n in range(5)], kind="episodic")
    assert memory("compact", "--keep", 1, "--group", 2).out == "Summarised 4 episodes.\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["search", "x"], "no memory at"),
        (["add", "docs/a.txt", "absent.md"], "Check the path"),
        (["add", "docs", "--source", "s"], "one file"),
        (["add", "docs", "--ttl", "30"], "such as 30d"),
        (["add", "docs", "--trust", "best"], "gold"),
        (["add", "docs", "--memory", "docs/a.txt"], "not an Endstop memory"),
    ],
)
def test_bad_input_adds_nothing(words, message):
    assert message in " ".join(refused("memory", *words, "--words-only").split()) and not Path(".endstop").exists()
