"""Read a web page as Markdown, without its furniture and with its tables' merged cells filled in."""

import re
from itertools import groupby
from typing import TYPE_CHECKING

from afterword.tasks.ingest.files.unpack import UnreadableError

if TYPE_CHECKING:
    from bs4 import BeautifulSoup, Tag

_FURNITURE = "title, script, style, template, noscript, nav, body > footer"
# Closed tabs and accordions are hidden too, but a reader can open them.
_HIDDEN = "[hidden]:not([hidden=until-found], [role=tabpanel], [role=region])"
_PERMALINKS = ("#", "\u00b6", "\u00a7")
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "th", "td"]
_MOST_CHARACTERS = 5_000_000
_SPAN = re.compile(r"\s*\+?(\d{1,9})")

Grid = list[dict[int, "Tag"]]
"""For each row, the cell that covers each column."""


def read_page(page: str) -> tuple[str, str | None, list[str]]:
    """Return the text, the title and the links."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # Unlike Python's own parser, lxml closes the tags that HTML lets a page leave open.
    soup = BeautifulSoup(f"<!doctype html>{page}", "lxml")
    for picture in soup.select("svg"):
        picture.extract()
    title = soup.title.get_text() if soup.title else None
    _tidy(soup)
    links = list(dict.fromkeys(str(anchor["href"]) for anchor in soup.select("a[href]")))
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a", "img", "b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return converter.convert_soup(soup).strip(), title, links


def _tidy(soup: "BeautifulSoup") -> None:
    permalinks = [anchor for anchor in soup.select("a[href^='#']") if anchor.get_text().strip() in _PERMALINKS]
    for tag in (*soup.select(f"{_FURNITURE}, {_HIDDEN}"), *permalinks):
        tag.extract()
    for tag in soup.select("summary, details, main, aside, header, footer, address, figure"):
        tag.name = "div"
    for power in soup.select("sup"):
        if re.fullmatch(r"[-\u2212]?\d+", power.get_text()):
            power.insert_before("^")
    # A table that holds tables or sections lays out the page. As one row of Markdown it would lose them.
    for table in [table for table in soup.select("table") if table.select_one("table, :is(h1, h2, h3) ~ p")]:
        own = [part for part in table.find_all(_TABLE_PARTS) if part.find_parent("table") is table]
        for part in (table, *own):
            part.name = "div"
    for table in soup.select("table"):
        if table.select_one("[rowspan], [colspan]"):
            _unmerge(table, soup)


def _unmerge(table: "Tag", soup: "BeautifulSoup") -> None:
    """Repeat a merged cell in each place that it covers, and join a header of several rows into one."""
    rows = table.find_all("tr")
    grid = _grid(rows)
    width = max((max(cells) + 1 for cells in grid if cells), default=0)
    texts = {id(cell): _text(cell) for row in rows for cell in _cells(row)}
    if sum(len(texts[id(cell)]) for cells in grid for cell in cells.values()) > _MOST_CHARACTERS:
        raise _too_large()
    lines = [[texts.get(id(cells.get(column)), "") for column in range(width)] for cells in grid]
    banners = [width > 1 and len(cells) == width and len(set(map(id, cells.values()))) == 1 for cells in grid]
    top = banners.index(False) if False in banners else len(grid)
    below = top + 1
    while below < len(grid) - 1 and not banners[below] and _continues_header(rows[below], grid[below], grid[top]):
        below += 1
    header = [" / ".join(dict.fromkeys(filter(None, column))) for column in zip(*lines[top:below], strict=True)]
    body = [line[:1] if banner else line for line, banner in zip(lines[below:], banners[below:], strict=True)]
    for title in (*(caption.get_text() for caption in table.select("caption")), *(line[0] for line in lines[:top])):
        table.insert_before(soup.new_tag("p", string=title))
    links = [anchor.extract() for anchor in table.select("a[href]")]
    table.clear()
    for line in filter(any, (header, *body)):
        row = soup.new_tag("tr")
        row.extend([soup.new_tag("td", string=text) for text in line + [""] * (width - len(line))])
        table.append(row)
    for anchor in links:
        table.insert_after(soup.new_tag("a", href=str(anchor["href"])))


def _grid(rows: list["Tag"]) -> Grid:
    """As in a browser, a span ends with its group of rows, and a `rowspan` of 0 reaches that far."""
    grid: Grid = []
    places = 0
    for _, members in groupby(rows, key=lambda row: id(row.parent)):
        group = list(members)
        covered: Grid = [{} for _ in group]
        for number, row in enumerate(group):
            column = 0
            for cell in _cells(row):
                while column in covered[number]:
                    column += 1
                across = range(column, column + min(_span(cell, "colspan") or 1, 1000))
                down = covered[number : number + (_span(cell, "rowspan") or len(group))]
                if (places := places + len(across) * len(down)) > _MOST_CHARACTERS:
                    raise _too_large()
                for cells in down:
                    cells.update(dict.fromkeys(across, cell))
        grid += covered
    # Pages write colspan="100" for "the rest of the row".
    kept = sorted({columns[0] for cells in grid for columns in _columns_by_cell(cells)})
    if len(kept) * len(grid) > _MOST_CHARACTERS:
        raise _too_large()
    return [{place: cells[column] for place, column in enumerate(kept) if column in cells} for cells in grid]


def _columns_by_cell(cells: dict[int, "Tag"]) -> list[list[int]]:
    return [list(columns) for _, columns in groupby(sorted(cells), key=lambda column: id(cells[column]))]


def _continues_header(row: "Tag", cells: dict[int, "Tag"], first: dict[int, "Tag"]) -> bool:
    """Word marks no header cells, but one that reaches down from the first row shows how deep the header is."""
    splits_a_heading = len(_columns_by_cell(first)) < len(first)
    reaches_down = any(cell is first.get(column) for column, cell in cells.items())
    return all(cell.name == "th" for cell in _cells(row)) or (splits_a_heading and reaches_down)


def _cells(row: "Tag") -> list["Tag"]:
    return list(row.find_all(["td", "th"]))


def _span(cell: "Tag", name: str) -> int:
    return int(found[1]) if (found := _SPAN.match(str(cell.get(name, "")))) else 1


def _text(cell: "Tag") -> str:
    for block in cell.find_all(["br", "p", "div", "li"]):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(cell.get_text().split())


def _too_large() -> UnreadableError:
    return UnreadableError(
        f"has a table whose merged cells fill more than {_MOST_CHARACTERS:,} characters", "Split the table."
    )
