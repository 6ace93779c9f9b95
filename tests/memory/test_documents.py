import sys
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.memory.documents import PASSAGE_CHARS, read_passages, read_sentences

MARKDOWN = """\
# Refunds
Refunds stop at $1.50, e.g. for U.S. Orders. Ask Dr. Who
first! Then wait.

1. Look it up. Then pay.
- One
  item
| a | b |
|---|---|
"""


def write_pdf(path, *pages, password=None):
    pypdf = pytest.importorskip("pypdf")
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = pypdf.PdfWriter()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for lines in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 14 TL 50 700 Td {' '.join(f'({line}) Tj T*' for line in lines)} ET".encode())
        page[NameObject("/Resources")] = named(Font=named(F=font))
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(path)
    return Path(path)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_markdown(encoding, newline):
    Path("a.md").write_text(MARKDOWN, encoding, newline=newline)
    assert read_sentences(Path("a.md")) == [
        ("# Refunds", "line 1"),
        ("Refunds stop at $1.50, e.g. for U.S. Orders.", "line 2"),
        ("Ask Dr. Who first!", "line 2"),
        ("Then wait.", "line 3"),
        ("1. Look it up.", "line 5"),
        ("Then pay.", "line 5"),
        ("- One item", "line 6"),
        ("| a | b |", "line 8"),
    ]


def test_pdf():
    path = write_pdf("a.PDF", ["A manager approves", "large refunds. Be kind."], ["Stop at 500."])
    assert read_sentences(path) == [
        ("A manager approves large refunds.", "page 1"),
        ("Be kind.", "page 1"),
        ("Stop at 500.", "page 2"),
    ]


def test_files_that_cannot_be_read(monkeypatch):
    Path("broken.pdf").write_text("not a PDF")
    Path("long.txt").write_text("Word. " * 20_000)
    Path("a.docx").write_bytes(b"PK\x03\x04\xff\xfe")
    for path, message in [
        (write_pdf("scan.pdf", []), "OCR"),
        (write_pdf("locked.pdf", ["a"], password="x"), "password"),
        (write_pdf("book.pdf", *[["a"]] * 201), "200 pages"),
        ("broken.pdf", "cannot be read as a PDF"),
        ("absent.pdf", "Check the path"),
        ("absent.md", "Check the path"),
        ("long.txt", "one part"),
        ("a.docx", "text, Markdown, HTML"),
    ]:
        with pytest.raises(UsageError, match=message):
            read_sentences(Path(path))
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(UsageError, match="'pdf' extra"):
        read_sentences(Path("scan.pdf"))


def test_passages_keep_their_heading_their_lists_and_their_code():
    Path("a.md").write_text(
        "# Shop\n## Refunds\nThey take\nfive days.\n\n- One\n- Two\n```py\n# no heading\n  x = 1\n```\n## End"
    )
    assert read_passages(Path("a.md")) == [
        ("Shop\nRefunds\nThey take five days.\n- One\n- Two\n# no heading\n  x = 1", "line 3"),
        ("End", "line 12"),
    ]


def test_a_long_section_is_cut_and_no_word_is_lost():
    words = [f"W{n}{'.' * (n % 9 == 0 and n < 500)}" for n in range(1500)]
    Path("a.txt").write_text("# Title\n" + " ".join(words))
    passages = [text.split() for text, _ in read_passages(Path("a.txt"))]
    assert all(each[0] == "Title" and len(" ".join(each[1:])) <= PASSAGE_CHARS for each in passages)
    assert [word for each in passages for word in each[1:]] == words


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
def test_html_is_what_a_reader_sees(encoding):
    page = f"""<meta charset="{encoding}"><style>p {{}}</style><script>evil()</script>
        <h1>Re<b>funds</b></h1><!-- evil -->
        <p>Caf&eacute; 5 €,
        now.<p hidden>evil</p><p style="DISPLAY: none">evil</p><table><tr><td>a<td>b</table>{"<div>" * 2000}deep"""
    Path("a.HTML").write_text(page, encoding)
    assert read_passages(Path("a.HTML")) == [("Refunds\nCafé 5 €, now.\n| a | b\ndeep", "paragraph 2")]


def test_passages_of_a_pdf_name_their_page():
    with pytest.warns(UserWarning, match="no text on page 2"):
        passages = read_passages(write_pdf("a.pdf", ["One", "line."], [], ["Two."]))
    assert passages == [("One line.", "page 1"), ("Two.", "page 3")]


def test_markdown_loses_its_comments_and_keeps_underlined_headings():
    Path("a.md").write_text(
        "---\ntitle: Guide\n---\n\nCare\n====\nBleed it. <!-- evil\nevil -->\n\nFaults\n------\nType `<!-- a -->`.\n"
        "```\n<!-- b -->\n```\n<!-- open"
    )
    assert read_passages(Path("a.md")) == [
        ("title: Guide", "line 2"),
        ("Care\nBleed it.", "line 7"),
        ("Faults\nType `<!-- a -->`.\n<!-- b -->\n<!-- open", "line 12"),
    ]


@pytest.mark.parametrize("data", ["<p>Возврат".encode("cp1251"), b"<meta charset=utf-8>caf\xe9", b"<meta charset=x>a"])
def test_html_that_is_not_in_its_encoding_is_refused(data):
    Path("a.html").write_bytes(data)
    with pytest.raises(UsageError, match="Save the page as UTF-8"):
        read_passages(Path("a.html"))


def test_html_keeps_the_lines_of_highlighted_code_apart():
    Path("page.html").write_text("<pre><code>stop <b>pump</b>\nopen valve</code></pre><p>Then\nwait.</p>")
    assert [text for text, _ in read_sentences(Path("page.html"))] == ["stop pump", "open valve", "Then wait."]
