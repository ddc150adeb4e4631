import zipfile
from itertools import pairwise

import pypdf
import pytest
from hypothesis import given, strategies
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from tokenizers import Tokenizer

from afterword.core.errors import InputError
from afterword.retrieval.chunks import labelled
from afterword.settings.models import EncoderSettings
from afterword.tasks.documents.chunking import Chunker, Document
from afterword.tasks.ingest.documents.parse import MAX_MEGABYTES, parse_document
from afterword.tasks.models.embedder import exported_encoder


def chunks_of(path):
    parsed = parse_document(path)
    return Chunker(None, 256).chunks(Document("d", parsed.text, parsed.title, metadata=parsed.metadata))


def outline(path):
    return [(chunk.details["title"], chunk.details["headings"], chunk.text) for chunk in chunks_of(path)]


def write_pdf(path, pages, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})

    writer = pypdf.PdfWriter()
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for number, lines in enumerate(pages):
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        stream.set_data(f"BT /F 12 Tf 20 TL 50 700 Td {''.join(f'({line}) Tj T* ' for line in lines)}ET".encode())
        page.replace_contents(stream)
        if lines:
            writer.add_outline_item(title=lines[0], page_number=number)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(path)


def write_docx(path, paragraphs):
    body = "".join(
        f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'
        for style, text in paragraphs
    )
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>')


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_markdown_is_cut_at_its_headings_however_it_was_saved(tmp_path, encoding, newline):
    text = (
        "---\ntitle: Café\nregion: eu\n---\n# Fees\n\nNone.\n\n## Abroad\n\n```\n# not a heading\n```\n# Hours\nNine."
    )
    (path := tmp_path / "a.md").write_bytes(text.replace("\n", newline).encode(encoding))
    assert parse_document(path).metadata["region"] == "eu"
    assert outline(path) == [
        ("Café", ["Fees"], "None."),
        ("Café", ["Fees", "Abroad"], "```\n# not a heading\n```"),
        ("Café", ["Hours"], "Nine."),
    ]


def test_a_heading_with_nothing_under_it_is_not_lost(tmp_path):
    (path := tmp_path / "a.md").write_text("# Fees\n## None at home\n## Abroad\nTwo euros.\n\nClosed on Sunday\n---\n")
    assert [text for _, _, text in outline(path)] == ["## None at home", "Two euros.", "Closed on Sunday\n---"]


def test_html_keeps_its_structure_and_links_and_loses_its_furniture(tmp_path):
    (path := tmp_path / "a.html").write_text(
        "<title>Help</title><nav>Home</nav><script>x()</script><h2>Fees</h2><p>See <a href='b.html'>A &amp; B</a>.</p>"
    )
    assert outline(path) == [("Help", ["Fees"], "See A & B.")]
    assert parse_document(path).metadata["links"] == ["b.html"]


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_keeps_its_pages_and_bookmarks(tmp_path, password):
    write_pdf(path := tmp_path / "a.pdf", [["Fees", "There are none."], [], ["Hours", "From nine."]], password)
    places = [(chunk.details["page"], chunk.details["headings"], chunk.text) for chunk in chunks_of(path)]
    assert places == [(1, ["Fees"], "There are none."), (3, ["Hours"], "From nine.")]


def test_ingest_names_the_pages_of_a_pdf_that_have_no_text_and_loads_the_rest(cli, tmp_path):
    write_pdf(tmp_path / "mixed.pdf", [["Fees", "There are none."], [], ["Hours", "From nine."], []])
    write_pdf(tmp_path / "whole.pdf", [["Rates", "Two in a hundred."]])
    result = cli("ingest", tmp_path / "mixed.pdf", tmp_path / "whole.pdf")
    assert (result.code, "not searchable: mixed.pdf pages 2, 4. If these pages are scans" in result.out) == (0, True)
    stored = cli("sql", "select metadata -> 'textless_pages' as pages from documents order by id", "--json").json
    assert stored == [{"pages": [2, 4]}, {"pages": None}]


def test_docx_headings_become_the_path(tmp_path):
    write_docx(path := tmp_path / "a.docx", [("Heading1", "Guide"), ("Heading2", "Fees"), ("Normal", "None.")])
    assert outline(path) == [("Guide", ["Guide", "Fees"], "None.")]


def test_code_is_cut_at_its_definitions(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "import os\n\n# Adds.\ndef add():\n    pass\n\nclass Sum:\n    def f(): ...\n"
    )
    assert [(headings, text.split("\n")[0]) for _, headings, text in outline(path)] == [
        ([], "import os"),
        (["add"], "# Adds."),
        (["Sum"], "class Sum:"),
    ]


def test_every_chunk_of_a_table_names_its_columns(tmp_path):
    (sheet := tmp_path / "a.csv").write_text("plan;fee\n" + "".join(f"p{n};{n}\n" for n in range(200)))
    lines = [line for _, _, text in outline(sheet) for line in text.splitlines()]
    assert lines == [f"plan: p{n}; fee: {n}" for n in range(200)]
    (page := tmp_path / "a.md").write_text("| plan | fee |\n|--|--|\n" + "| p | 1 |\n" * 200)
    assert {tuple(headings) for _, headings, _ in outline(page)[1:]} == {("| plan | fee |",)}


def oversized(path):
    with path.open("wb") as file:
        file.truncate((MAX_MEGABYTES + 1) * 10**6)


BAD_FILES = {
    "scan.pdf": (lambda path: write_pdf(path, [[]]), "probably a scan"),
    "locked.pdf": (lambda path: write_pdf(path, [["Secret"]], "pw"), "is encrypted"),
    "cut.pdf": (lambda path: path.write_bytes(b"%PDF-1.7\n1 0 obj"), "is damaged"),
    "locked.docx": (lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0 and more"), "is encrypted"),
    "image.txt": (lambda path: path.write_bytes(bytes(range(256)) * 9), "is binary"),
    "private.md": (lambda path: path.write_text("---\ngroups: [hr\n---\nPay."), "names who may see it"),
    "empty.md": (lambda path: path.write_text(""), "is empty"),
    "blank.html": (lambda path: path.write_text("<p> </p>"), "is empty"),
    "other.html": (lambda path: path.write_bytes(b"<meta charset=shift_jis><p>\x87\x40"), "shift_jis"),
    "huge.txt": (oversized, "over the limit of 50 MB"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, name):
    write, cause = BAD_FILES[name]
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        parse_document(tmp_path / name)


PIECES = [
    "Word ",
    "A sentence ends. ",
    "\n",
    "\n\n",
    "\f",
    "退款",
    "x" * 90,
    "3.5 ",
    "é",
    "😀",
    "| a | b |\n",
    " " * 30,
]


@pytest.mark.slow
@given(strategies.lists(strategies.sampled_from(PIECES), min_size=30, max_size=300).map("".join))
def test_chunks_fit_the_encoder_keep_true_offsets_and_lose_nothing(text):
    folder = exported_encoder(EncoderSettings().model)
    chunks = Chunker(folder, 48).chunks(Document("d", text, "A title"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert all(len(tokenizer.encode(labelled(chunk.text, chunk.details))) <= 48 for chunk in chunks)
    assert all(text[chunk.details["start"] : chunk.details["end"]] == chunk.text for chunk in chunks)
    assert all(left.details["end"] <= right.details["start"] for left, right in pairwise(chunks))
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
    assert len({chunk.id for chunk in chunks}) == len(chunks)


PAGES = {
    "<table><tr><th>Plan<th>Fee<tr><td>Gold<td>5</table>": "| Plan | Fee |\n| --- | --- |\n| Gold | 5 |",
    "<ul><li>one<li>two</ul>": "* one\n* two",
    "<p>Open" * 600: "\n\n".join(["Open"] * 600),
    "<details><summary>How long?</summary>Five days</details>": "How long?\n\nFive days",
    "<h2>Fees<a href='#fees'>&para;</a></h2><p>10<sup>3</sup> a year": "## Fees\n\n10^3 a year",
    "<table><tr><td><h1>Fees</h1><p>None.</p></td></tr></table>": "# Fees\n\nNone.",
    "<div hidden>Sent!</div><div role=tabpanel hidden>Five days</div>": "Five days",
    "<?xml version='1.0'?><html><body><p>Text</p></body></html>": "Text",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page[:30])
def test_html_reads_as_a_browser_shows_it(tmp_path, page):
    (path := tmp_path / "a.html").write_text(page)
    assert parse_document(path).text == PAGES[page]


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [
        ("shift_jis", "shift_jis", "\u8fd4\u91d1"),
        ("shift_jis", "utf-8", "\u8fd4\u91d1"),
        ("latin1", "cp1252", "5 \u20ac"),
        ("windows-1252", "utf-8", "Caf\xe9"),
        ("iso-8859-2", "iso-8859-2", "Op\u0142aty"),
    ],
)
def test_html_is_read_in_its_declared_encoding_and_not_named_after_an_icon(tmp_path, declared, saved, text):
    page = f'<meta charset="{declared}"><svg><title>Icon</title></svg><h1>{text}</h1>'
    (path := tmp_path / "a.html").write_bytes(page.encode(saved))
    assert parse_document(path).title == text


@pytest.mark.parametrize(
    "front",
    ["\n---\ngroups: [hr]\n---", "---\nGroups: [hr]\n---", "---\ngroups: [hr]\n...", "+++\ngroups = ['hr']\n+++"],
)
def test_front_matter_restricts_a_document_however_it_is_written(tmp_path, front):
    (path := tmp_path / "a.md").write_text(f"{front}\nPay.")
    assert (parse_document(path).metadata["groups"], parse_document(path).text) == (["hr"], "Pay.")


@pytest.mark.parametrize("opening", ["---\n---\n", "---\n\n"])
def test_text_before_a_rule_is_not_taken_for_front_matter(tmp_path, opening):
    (path := tmp_path / "a.md").write_text(f"{opening}# Refunds\n\nNote: five days\n\n---\nMore")
    assert "Note: five days" in parse_document(path).text


TABLES = {
    "Prices\nPlan\tFee\nGold\t5,50\n": "Prices\nPlan: Gold; Fee: 5,50",
    "Prices\nPlan;Fee\nGold;5,50\n": "Prices\nPlan: Gold; Fee: 5,50",
    "sep=;\nPlan;Fee\nGold;5,50\n": "Plan: Gold; Fee: 5,50",
    '"Name, first, last";Fee\nAnn;5\n': "Name, first, last: Ann; Fee: 5",
    'Item\tSize\nTV\t"40\nRadio\t5\n': 'Item: TV; Size: "40\nItem: Radio; Size: 5',
    ",answer\n0,Five days\n1,No fee\n": "0; answer: Five days\n1; answer: No fee",
    "Rule\nBe brief\nAsk, then act\nBe kind\n": "Rule\nBe brief\nAsk, then act\nBe kind",
    "Gold,5\n": "Gold 5",
    "a,b\n1," + "x" * 200_000: "a: 1; b: " + "x" * 200_000,
}


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table[:20])
def test_a_table_loses_no_row_however_it_was_saved(tmp_path, table):
    (path := tmp_path / "a.csv").write_text(table)
    assert parse_document(path).text == TABLES[table]
