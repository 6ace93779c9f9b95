import sys
from pathlib import Path

import pytest

from endstop import UsageError
from endstop.memory.documents import read_sentences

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
