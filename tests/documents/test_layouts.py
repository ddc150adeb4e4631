"""Scanned pages and merged cells."""

import zipfile

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject, NumberObject

from afterword.core.errors import InputError
from afterword.tasks.ingest.documents.parse import parse_document

SCAN, LOGO = "q 600 0 0 800 0 0 cm /I Do Q ", "q 60 0 0 40 0 0 cm /I Do Q "
PROSE = ["Refunds reach your account within five working days, on the card that you paid with."] * 3


def write_pdf(path, *pages):
    """A page is what it draws first, and its lines."""

    def named(**entries):
        return {NameObject(f"/{key}"): NameObject(v) if type(v) is str else v for key, v in entries.items()}

    def stream(data, **entries):
        made = DecodedStreamObject()
        made.set_data(data.encode())
        made.update(named(**entries))
        return made

    writer, one = pypdf.PdfWriter(), NumberObject(1)
    font = DictionaryObject(named(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica"))
    image = stream("x", Subtype="/Image", Width=one, Height=one, ColorSpace="/DeviceGray")
    objects = named(I=writer._add_object(image), W=writer._add_object(stream(SCAN, Subtype="/Form")))
    for drawing, lines in pages:
        page = writer.add_blank_page(600, 800)
        resources = named(Font=DictionaryObject(named(F=font)), XObject=DictionaryObject(objects))
        page[NameObject("/Resources")] = DictionaryObject(resources)
        text = "".join(f"({line}) Tj T* " for line in lines)
        page.replace_contents(stream(f"{drawing}BT /F 12 Tf 20 TL 50 700 Td {text}ET"))
    writer.write(path)
    return path


@pytest.mark.parametrize(
    "pages",
    [
        [(SCAN, ["Scanned with CamScanner"])],
        [("", ["Scanned by Office Lens", "Page 1 of 1"])],
        [("/W Do ", ["Eingegangen am 3.3.2025"])],
        [(SCAN, [f"ACME-{number:06}", *PROSE]) for number in range(9)],
    ],
)
def test_a_scan_with_only_a_stamp_is_skipped(tmp_path, pages):
    with pytest.raises(InputError, match="probably a scan"):
        parse_document(write_pdf(tmp_path / "a.pdf", *pages))


def test_scans_among_written_pages_are_listed_and_short_or_recognised_pages_are_not(tmp_path):
    pages = [
        (LOGO, ["Handbook"]),
        (SCAN, ["Scanned with CamScanner"]),
        (SCAN + "3 Tr ", ["Signed by both."]),
        (SCAN, PROSE),
        (SCAN, ["Our branches"]),
    ]
    parsed = parse_document(write_pdf(tmp_path / "a.pdf", *pages))
    assert parsed.metadata["textless_pages"] == [2, 5]
    kept = [page.strip() for page in parsed.text.split("\f")]
    assert kept == ["Handbook", "", "Signed by both.", "\n".join(PROSE), "Our branches"]


def rows(path):
    lines = [line for line in parse_document(path).text.splitlines() if line and "---" not in line]
    return [",".join(cell.strip() for cell in line.strip("|").split("|")) for line in lines]


TABLES = {
    "<tr><th>Plan<th>Age<th>Fee<tr><td rowspan=2>Swim<td>Adult<td>30<tr><td>Child<td>15<tr><td colspan=2>Guest<td>0": [
        "Plan,Age,Fee",
        "Swim,Adult,30",
        "Swim,Child,15",
        "Guest,Guest,0",
    ],
    "<tr><th rowspan=2>Plan<th colspan=2>Fee<tr><th>Month<th>Year<tr><td>Swim<td colspan=2>free": [
        "Plan,Fee / Month,Fee / Year",
        "Swim,free,free",
    ],
    "<tr><th colspan=100>Fees<tr><th>Plan<th>Fee<tr><td colspan=2>Indoors<tr><td>A<td rowspan=0>5<tr><td>B": [
        "Fees",
        "Plan,Fee",
        "Indoors,",
        "A,5",
        "B,5",
    ],
    "<thead><tr><th rowspan=9>Plan<th colspan=x>Fee<tbody><tr><td>A<br>B<td>5": ["Plan,Fee", "A B,5"],
}


@pytest.mark.parametrize("table", TABLES, ids=range(len(TABLES)))
def test_every_value_of_a_merged_table_stays_in_its_column(tmp_path, table):
    (path := tmp_path / "a.html").write_text(f"<table>{table}</table>")
    assert rows(path) == TABLES[table]


def test_links_in_a_merged_table_are_kept(tmp_path):
    (path := tmp_path / "a.html").write_text("<table><tr><td>A<td>B<tr><td rowspan=2><a href=b.html>C</a><td>D</table>")
    assert (rows(path), parse_document(path).metadata["links"]) == (["A,B", "C,D"], ["b.html"])


def test_merged_cells_that_would_fill_the_memory_are_refused(tmp_path):
    (path := tmp_path / "a.html").write_text("<table><tr>" + "<td colspan=999 rowspan=0>x" * 99 + "<tr>" * 9000)
    with pytest.raises(InputError, match="merged cells"):
        parse_document(path)


def test_merged_cells_in_word(tmp_path):
    def cell(text, merge=""):
        return f"<w:tc><w:tcPr>{merge}</w:tcPr><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc>"

    top, rest, wide = '<w:vMerge w:val="restart"/>', "<w:vMerge/>", '<w:gridSpan w:val="2"/>'
    table = [
        cell("Plan", top) + cell("Fee", wide),
        cell("", rest) + cell("Adult") + cell("Child"),
        cell("Swim", top) + cell("30") + cell("15"),
        cell("", rest) + cell("free", wide),
    ]
    body = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in table) + "</w:tbl>"
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(path := tmp_path / "a.docx", "w") as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>')
    assert rows(path) == ["Plan,Fee / Adult,Fee / Child", "Swim,30,15", "Swim,free,free"]
